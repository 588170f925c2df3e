"""Makes the table of the runs that were trained in stages. Each run follows the stage that it started from."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from reportgen.analysis.comparison.digest import Digest
from reportgen.report.comparison.fitting import ENDING, FINDINGS, STATUS
from reportgen.report.comparison.ranking_table import outcome_cells, subject_of_run
from reportgen.report.run.stages import STAGE_COLUMNS, stage_row, stages_note
from reportgen.report.table import Cell, RunRow, Table, drop_empty_columns, headings
from reportgen.sources.find.naming import folder_name
from reportgen.sources.stage import Stage
from reportgen.wording import count, listing, natural_order

Chains = Mapping[str, Sequence[Stage]]
"""The stages of each run that has an earlier one, by the run's name. They are oldest first, and end with the run."""

_OUTCOME_COLUMNS = (STATUS, ENDING, FINDINGS)
_MOST_RIVALS_LISTED = 4  # More ranked runs after one stage share a row, since their ranking lists them anyway.
_MOST_CHAINS_NAMED = 3


def names_in_chains(chains: Chains) -> set[str]:
    """Return the name of each run that is a stage."""
    names: set[str] = set()
    for chain in chains.values():
        names.update(stage.name for stage in chain)
    return names


def _earlier_names(chains: Chains) -> set[str]:
    names: set[str] = set()
    for chain in chains.values():
        names.update(stage.name for stage in chain[:-1])
    return names


def chains_in_words(chains: Chains) -> str:
    """Name the chains, as in "Trained in stages: tiny-base → sft → dpo"."""
    earlier_names = _earlier_names(chains)
    last_names: dict[str, list[str]] = defaultdict(list)
    for name in sorted(chains.keys() - earlier_names, key=natural_order):
        chain = chains[name]
        path = [chain[0].base_model, *(stage.name for stage in chain[:-1])]
        last_names[" → ".join(filter(None, path))].append(name)

    described = []
    for start, names in last_names.items():
        end = names[0] if len(names) == 1 else count(len(names), "run")
        described.append(f"{start} → {end}")
    return f"Trained in stages: {listing(described, _MOST_CHAINS_NAMED)}."


def chains_table(chains: Chains, runs: Sequence[Digest], ranked: Collection[str]) -> Table:
    """Return a row for each stage. `ranked` names the runs that are also in a ranking."""
    digests = {run.name: run for run in runs}
    earlier_names = _earlier_names(chains)

    # The key is the names along the chain, so that sorting puts each run below the stage before it.
    paths: dict[tuple[str, ...], Sequence[Stage]] = {}
    for chain in chains.values():
        for length in range(1, len(chain) + 1):
            names = tuple(stage.name for stage in chain[:length])
            # A run's own chain has its result, where a later stage may have only one of its checkpoints.
            paths.setdefault(names, chains.get(names[-1], chain[:length]))

    rivals: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for names in paths:
        if names[-1] in ranked and names[-1] not in earlier_names:
            rivals[names[:-1]].append(names[-1])

    rows = []
    subjects = []
    for names in sorted(paths, key=lambda names: [natural_order(name) for name in names]):
        *earlier, stage = paths[names]
        digest = digests.get(stage.name)
        link = f"{quote(folder_name(stage.name))}/report" if digest else None
        cells = stage_row(stage, earlier, link)
        cells += outcome_cells(digest) if digest else [Cell() for _ in _OUTCOME_COLUMNS]
        subject = subject_of_run(digest) if digest else RunRow(stage.name, "run", stage.name)

        same_start = rivals[names[:-1]]
        if len(same_start) > _MOST_RIVALS_LISTED and stage.name in same_start:
            if stage.name != same_start[0]:
                continue
            label = f"{len(names)}.\N{NO-BREAK SPACE}{count(len(same_start), 'run')}, ranked below"
            cells = [Cell(label), Cell(names[-2])] + [Cell() for _ in cells[2:]]
            subject = RunRow(label, "run")
        rows.append(cells)
        subjects.append(subject)

    stages = [stage for chain in chains.values() for stage in chain]
    columns = [*headings(*STAGE_COLUMNS), *_OUTCOME_COLUMNS]
    for cells in (columns, *rows):  # The score moves next to the name, where a phone shows it.
        cells.insert(1, cells.pop(STAGE_COLUMNS.index("Score")))
    table = Table("Stages", columns, rows, subjects=subjects)
    return drop_empty_columns(replace(table, note=stages_note(stages)))
