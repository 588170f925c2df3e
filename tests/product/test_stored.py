"""What users kept from each release has to work in every later one."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT

RELEASES = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"]
of_each_release = pytest.mark.parametrize("release", RELEASES)


def restore(release):
    shutil.copytree(ROOT / f"tests/data/stored-{release}", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)


def fields(data, path=""):
    inner = data.items() if isinstance(data, dict) else ()
    return {path}.union(*(fields(value, f"{path}.{key}") for key, value in inner))


@of_each_release
def test_the_config_and_the_template(cli, release):
    restore(release)
    assert cli("build").code == 0
    page = Path("site/kept/report.html").read_text(encoding="utf-8")
    assert all(
        text in page for text in ("kept/A stored title/finished", "color: teal", "<em>notes</em>", "figure-mine")
    )


@of_each_release
def test_the_card_its_folder_and_the_fields_of_report_json(cli, release):
    restore(release)
    report, card = Path("model/report/report.json"), Path("model/README.md")
    stored = fields(json.loads(report.read_text()))
    Path("model/trainer_state.json").write_text(Path("model/trainer_state.json").read_text().replace("26.0", "24.0"))
    assert cli("card", "model").code == 0
    text = card.read_text(encoding="utf-8")
    assert text.count("reportgen:start") == text.count("type: wer") == 1
    assert "value: 24.0" in text
    assert text.endswith("Prose after the section.\n")
    assert stored <= fields(json.loads(report.read_text()))


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_sweeps_folder_and_its_index_json(cli, release):
    restore(release)
    index = Path("site/index.json")
    stored = json.loads(index.read_text())
    assert cli("build").code == 0
    rebuilt = json.loads(index.read_text())
    for part in ("runs", "groups"):
        for old, new in zip(stored[part], rebuilt[part], strict=True):
            assert old["name"] == new["name"]
            assert fields(old) <= fields(new)
    assert [group["mean"] for group in rebuilt["groups"]] == [21.5, 25]


@of_each_release
def test_a_stored_report_is_the_old_side_of_a_diff(cli, release):
    restore(release)
    state = Path("model/trainer_state.json")
    state.write_text(state.read_text().replace("26.0", "27.0"))
    compared = cli("diff", "model/report/report.json", "model", "--max-regression", "2%")
    assert compared.code == 1
    assert "| 26.00% | 27.00% |" in compared.out


@pytest.mark.parametrize("release", RELEASES[3:])
def test_a_cards_own_settings_its_blocks_and_its_checksum(cli, release):
    restore(release)
    assert cli("card", "model").code == 0
    card = Path("model/README.md")
    text = card.read_text(encoding="utf-8")
    assert "A stored line." in text
    assert text.count("type: speech") == 1
    card.write_text(text.replace("A stored line.", "My own line."), encoding="utf-8")
    assert cli("card", "model").code == 2


@pytest.mark.parametrize("release", RELEASES[2:])
def test_the_logo_the_sections_and_the_predictions(cli, release):
    restore(release)
    assert cli("build").code == 0
    page = Path("site/kept/report.html").read_text(encoding="utf-8")
    assert re.findall(r'<section id="(\w+)"', page) == ["notes", "results", "predictions", "figures", "findings"]
    assert all(text in page for text in ('class="logo"', "heard.csv", "A stored remark."))


@pytest.mark.parametrize("release", RELEASES[4:])
def test_the_recorded_evaluations_and_the_stages(cli, release):
    restore(release)
    report = Path("chain/recorded/report.json")
    stored = json.loads(report.read_text())
    assert cli("build", "-c", "stages.yaml", "--force").code == 0
    rebuilt = json.loads(report.read_text())
    assert fields(stored) <= fields(rebuilt)
    assert rebuilt["provenance"]["evaluations"] == stored["provenance"]["evaluations"]
    assert rebuilt["result"]["test"]["test_wer"] == pytest.approx(0.01313, abs=1e-5)
    assert [stage["name"] for stage in rebuilt["stages"]] == ["first"]
