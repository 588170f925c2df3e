"""Makes the Run out of a training and what the files beside its logs add. No other code makes a Run."""

from dataclasses import dataclass

from reportgen.run import Final, Header, Inputs, Run, SavedPredictions, SavedWeights, Setup
from reportgen.sources.assemble.eval_size import eval_sizes
from reportgen.sources.assemble.public_keys import remove_private_text
from reportgen.sources.assemble.recorded import join_record
from reportgen.sources.assemble.restarts import resume_steps
from reportgen.sources.training import Training


@dataclass(frozen=True)
class SideFacts:
    """What the files beside a training's logs show. `Run` explains the fields that it has too."""

    setup: Setup
    results: tuple[Final, ...]
    foreign_results: tuple[Final, ...]
    predictions: SavedPredictions | None
    remembered_predictions: str
    saved_weights: SavedWeights | None
    has_unexplained_weights: bool
    has_final_state: bool
    last_save: int | None
    search_notices: tuple[str, ...]
    """Those about how the run was found, which come first."""
    notices: tuple[str, ...]
    inputs: Inputs
    recorded_predictions: tuple[SavedPredictions, ...] = ()


def make_run(name: str, training: Training, side: SideFacts) -> Run:
    """Return the run, with only such keys as may be published."""
    finals = (*training.finals, *side.results)
    public = remove_private_text(training.series, finals, side.foreign_results, side.setup)
    notices = dict.fromkeys([*side.search_notices, *training.notices, *side.notices, *public.notices])
    joined = join_record(public.setup.provenance, public.series, public.finals)

    origin = training.origin
    ending = training.ending
    return Run(
        name=name,
        global_step=ending.step,
        max_steps=training.plan.max_steps,
        series=joined.series,
        sources=training.sources,
        has_final_state=side.has_final_state,
        is_trainer_log=origin.is_trainer_log,
        has_every_loss=origin.has_every_loss,
        unit=origin.unit,
        epochs=training.epochs if training.plan.counts_epochs else None,
        header=_header(training),
        summary=training.summary,
        final=joined.finals,
        foreign_results=public.foreign_results,
        recorded_rows=joined.rows,
        eval_sizes=eval_sizes(public.series, public.finals) | joined.sizes,
        setup=public.setup,
        predictions=side.predictions,
        remembered_predictions=side.remembered_predictions,
        recorded_predictions=side.recorded_predictions,
        saved_weights=side.saved_weights,
        printed_progress=ending.printed_progress,
        end_sign=ending.sign,
        damage=training.damage,
        crash=ending.crash,
        earlier_crashes=training.earlier_crashes,
        resumes=resume_steps(training),
        seconds_left=ending.seconds_left,
        last_save=side.last_save,
        has_unexplained_weights=side.has_unexplained_weights,
        notices=tuple(notices),
        inputs=side.inputs,
    )


def _header(training: Training) -> Header:
    plan = training.plan
    ending = training.ending
    return Header(
        epoch=ending.epoch if plan.counts_epochs else None,
        planned_epochs=plan.epochs if plan.counts_epochs else None,
        logging_steps=plan.logging_steps,
        save_steps=plan.save_steps,
        device_batch_size=plan.device_batch_size,
        flops=ending.flops,
        tokens=ending.tokens,
        patience=plan.patience,
        best=ending.best,
    )
