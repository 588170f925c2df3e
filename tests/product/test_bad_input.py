"""Input that could hang a build, exhaust its memory or break out of its place on the page."""

import json
import os
import zipfile
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support import history, markdown_of, run_command, write_state

import reportgen

MANY_KEYS = {f"eval_{number}": 1 for number in range(200_000)}


def test_too_many_keys_in_a_results_file_cost_a_notice():
    write_state([]).with_name("eval_results.json").write_text(json.dumps(MANY_KEYS))
    assert "10,000 keys" in reportgen.diagnose("run")["notices"][-1]


@pytest.mark.parametrize("row", [{"step": 1}, {}], ids=["on a curve", "without a step"])
def test_too_many_keys_nested_in_a_row_are_refused(cli, row):
    result = cli("build", write_state([row | {"eval": MANY_KEYS}]))
    assert result.code == 2
    assert "10,000 different keys" in result.err


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f"notes: &n {'x' * 50_000}\nfigure_order: [{'*n,' * 20_000}]", "expands past the limit"),
        ("title: !!bool maybe", "does not fit its type"),
        ("title: !!timestamp soon", "does not fit its type"),
    ],
    ids=["aliases", "bool", "date"],
)
def test_yaml_in_a_config_or_a_card(cli, text, says):
    write_state([]).with_name("README.md").write_text(f"---\n{text}\n---\n")
    Path("bad.yaml").write_text(text)
    for result in (cli("build", "run", "-c", "bad.yaml"), cli("card", "run")):
        assert result.code == 2
        assert says in result.err


def test_a_damaged_lzma_member_costs_a_notice():
    path = write_state([]).with_name("training_args.bin")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a/data.pkl", bytes(range(256)) * 9)
    path.write_bytes(path.read_bytes()[:60] + bytes(20) + path.read_bytes()[80:])
    assert "training_args.bin was not used" in reportgen.diagnose("run")["notices"][-1]


@pytest.mark.parametrize("backend", ["module://matplotlib_inline.backend_inline", "inline", "QtAgg"])
def test_an_absent_backend_does_not_matter(backend):
    done = run_command("build", write_state(history(loss=[2, 1])), env=os.environ | {"MPLBACKEND": backend})
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("notes", ["```python\nprint(1)", "<!-- never closed", "<pre>\nopen"])
def test_an_open_block_in_the_notes_ends_with_them(notes):
    page = MarkdownIt("commonmark").render(markdown_of(write_state(history(loss=[2, 1])), {"notes": notes}))
    assert "<h2>Run details</h2>" in page


def test_a_tokenizers_tokens_stay_in_the_notes():
    (report,) = reportgen.build(
        write_state([]), config={"notes": "Pad with <pad>, end with </s>, <b>bold</b>."}
    ).reports
    for name in ("report.html", "report.md"):
        assert "&lt;pad&gt;, end with &lt;/s&gt;, <b>bold</b>" in (report.folder / name).read_text(encoding="utf-8")


def test_an_eval_sets_name_starts_no_heading():
    prefix = "eval_a\n\n# Out"
    text = markdown_of(
        write_state(
            [
                {"step": 1, f"{prefix}_runtime": 1, "test_f1": 1, "test_runtime": 1}
                | {f"{prefix}_m{n}_loss": n for n in range(40)}
            ]
        ),
        {"metrics": {"max_variants": 40}},
    )
    assert "M0 loss (a  \\# Out)" in text
    assert "\n# Out" not in text
