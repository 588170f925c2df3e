"""Small inputs that are easy to misread, each held against what its entry in expected.json says of it."""

import json
import re

import pytest
from support import LOGS, faults

CASES = {
    name: case | {"folder": folder}
    for folder in (LOGS.parent / name for name in ("reading", "misread", "misread2", "weights"))
    for name, case in json.loads((folder / "expected.json").read_bytes()).items()
}


def choices(expected):
    return expected if isinstance(expected, list) else [expected]


def series_called(name, report):
    role = {"loss": "training-loss", "eval_loss": "eval-loss"}.get(name)
    in_that_role = [one for one in report["series"].values() if role and one["role"] == role]
    return report["series"].get(name) or max(in_that_role, key=lambda one: one["points"])


def distance(case, report):
    """Of several runs, a case describes the one that ends at its step and with its values."""
    ends = {name: one["last"]["value"] for name, one in report["series"].items() if one["last"]}
    ends |= {name: value for name, value in report["result"]["values"].items() if name not in ends}
    wanted = case.get("last", case.get("values", {}))
    return report["global_step"] != case.get("step"), sum(abs(ends.get(name, 0) - wanted[name]) for name in wanted)


def check_numbers(case, report):
    assert report["status"] in choices(case.get("status", report["status"]))
    if "step" in case:
        assert min(choices(case["step"])) <= (report["global_step"] or 0) <= max(choices(case["step"]))
    for name, points in case.get("points", {}).items():
        assert series_called(name, report)["points"] == points
    for name, value in case.get("last", {}).items():
        assert series_called(name, report)["last"]["value"] == pytest.approx(value, rel=2e-3)
    for name, value in case.get("values", {}).items():
        assert report["result"]["values"][name] == pytest.approx(value, rel=2e-3)
    if "main" in case:
        assert report["result"]["main"] == case["main"]


def check_words(case, report, printed):
    alarms = set(faults(report))
    assert alarms >= set(case.get("has", []))
    assert alarms.isdisjoint(case.get("lacks", []))
    assert not (case.get("quiet") and alarms)
    assert case.get("sound", True) or report["assessment"]["overall"] != "sound"
    prose = json.dumps([report[part] for part in ("verdict", "findings", "notices")], ensure_ascii=False) + printed
    everything = json.dumps(report, ensure_ascii=False)
    assert [words for words in case.get("says", []) if not re.search(words, prose, re.IGNORECASE)] == []
    assert [words for words in case.get("shows", []) if not re.search(words, everything, re.IGNORECASE)] == []
    assert [words for words in case.get("never_says", []) if re.search(words, everything, re.IGNORECASE)] == []


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case, cli):
    config = ["-c", str(case["folder"] / case["config"])] if "config" in case else []
    done = cli("diagnose", "--json", str(case["folder"] / case["input"]), *config)
    assert done.code in (0, 1), done.err
    reports = json.loads(done.out)
    assert len(reports) in choices(case.get("runs", 1))
    report = min(reports, key=lambda one: distance(case, one))
    check_numbers(case, report)
    check_words(case, report, cli("diagnose", str(case["folder"] / case["input"]), *config).out)
