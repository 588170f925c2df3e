import re
from pathlib import Path

import pytest
from support import falling, history, write_state

import reportgen
from reportgen.builds.options import load_settings


def problems(text):
    Path("reportgen.yaml").write_text(text)
    with pytest.raises(reportgen.ReportgenError) as raised:
        load_settings()
    return str(raised.value)


def test_a_users_config_drives_the_report(cli):
    write_state(history(loss=falling(), grad_norm=falling(), kl=falling()), "project/logs/a/trainer_state.json")
    Path("project/look").mkdir()
    Path("project/look/report.html").write_text(
        '{% extends "base.html" %}{% block footer %}'
        "<p>Lab page for {{ report.name }}, {{ report.data.status }}</p>{% endblock %}"
    )
    Path("project/mine.yaml").write_text(
        "runs:\n  - {path: logs/a, name: first, title: My run, notes: 'Trained on *clean* data.'}\n"
        "output: site\ntemplates: look\nfigure_order: [drift]\n"
        "figures:\n  drift: {title: Drift from the reference, series: [k*], scale: log, unit: nats}\n"
        "  grad-norm: {hide: true}\n"
    )
    assert cli("build", "-c", "project/mine.yaml").code == 0
    page = Path("project/site/first/report.html").read_text()
    assert re.findall(r'<figure id="figure-(.*?)"', page) == ["drift", "loss"]
    for wanted in (
        "<h1>My run</h1>",
        "<em>clean</em>",
        "Drift from the reference",
        ">nats<",
        "Lab page for first, finished",
    ):
        assert wanted in page
    assert "Made with" not in page
    assert "Trained on *clean* data." in Path("project/site/first/report.md").read_text()


def test_all_mistakes_come_at_once_with_key_value_and_suggestion():
    message = problems(
        "fromats: [html]\nmarkdown: {images: pgn}\nfigure_order: [los]\n"
        "findings: {overfiting: {rise: 1}, divergence: {rise: -1}, grad-spike: false}\n"
        "figures: {loss: {smoothing: 7}, mine: {title: x}}\nruns: [{name: a}]\n"
    )
    for wanted in (
        "(given ['html']). Did you mean 'formats'?",
        "markdown.images: 'pgn' is not allowed; expected 'png', 'svg' or 'embedded'. Did you mean 'png'?",
        "Did you mean 'loss'?",
        "Did you mean 'overfitting'?",
        "findings.divergence.rise: '-1' is not allowed; expected greater than 0.",
        "{enabled: false}",
        "figures.loss.smoothing: '7' is not allowed; expected 'auto' or less than 1.",
        "figures.mine: has no series",
        "runs.0.path: is missing.",
    ):
        assert wanted in message
    assert len(message.splitlines()) == 10


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n\tb: 1\n", "not valid YAML on line 2"),
        ("title: a\ntitle: b\n", "repeats the key 'title' on line 2"),
        ("- a\n", "`key: value`"),
        ("title: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("#" * 300_000, "256 KiB"),
        ("a: " + "[" * 5000, "40 levels"),
        ("a: &a [*a]\n", "expands past the limit"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "expands past the limit",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_that_cannot_be_read_names_the_cause(text, cause):
    assert cause in problems(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_type_and_save_it(encoding):
    text = "title: 1.10\r\nnotes: Größe 模型\r\nformats: md\r\nfigures:\r\n"
    text += 'findings: {no-progress: {gain: 1e-4}, divergence: {rise: "0.5", enabled: no}}\r\n'
    Path("reportgen.yaml").write_bytes(text.encode(encoding))
    config = load_settings()
    assert (config.title, config.notes, config.formats) == ("1.10", "Größe 模型", ["md"])
    assert (config.findings["no-progress"]["gain"], config.findings["divergence"]["rise"]) == (1e-4, 0.5)
    assert not config.findings["divergence"]["enabled"]


def test_config_yaml_is_read_only_without_inputs():
    Path("config.yaml").write_text("title: Mine\n")
    assert (load_settings().title, load_settings(inputs=False).title) == (None, "Mine")
    assert load_settings(inputs=False).runs == []


def test_flags_beat_the_file():
    assert load_settings({"formats": ["md"], "output": "a"}, {"formats": ["json"], "output": None}).formats == ["json"]


def test_init_full_writes_the_defaults_commented_and_never_overwrites(cli):
    defaults = load_settings()
    assert cli("init", "--full").code == 0
    path = Path("reportgen.yaml")
    assert load_settings() == defaults
    path.write_text(re.sub(r"(?m)^#", "", path.read_text()))
    assert load_settings().model_copy(update={"runs": []}) == defaults
    before = path.read_text()
    assert cli("init").code == 2
    assert path.read_text() == before


def test_diagnose_uses_the_name_that_the_config_gives():
    write_state([])
    assert reportgen.diagnose("run", config={"runs": [{"path": "run", "name": "mine"}]})["name"] == "mine"


@pytest.mark.parametrize(("section", "typed", "meant"), [("card", "tsk", "task"), ("predictions", "fil", "file")])
def test_a_mistake_in_a_runs_own_section_gets_that_sections_key(section, typed, meant):
    with pytest.raises(reportgen.ReportgenError, match=rf"mean \W?{meant}\b"):
        reportgen.build(config={"runs": [{"path": "a", section: {typed: "x"}}]})
