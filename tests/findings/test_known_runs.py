"""What has to be concluded about the examples and the simulated cases, and the wording of two whole pages."""

import pytest
from support import CASES, EXAMPLES, ROOT, markdown_of

import reportgen

# The judgement, the step of the weights, the headline, its value, and each finding with its steps.
KNOWN = {
    "asr-wer-cer": (
        "sound",
        10_000,
        "eval_wer",
        0.1821,
        {"still-improving": [10_000], "scaled-loss": [], "misleading-summary": [2500]},
    ),
    "fp16-finetune": ("sound", 6380, "loss", 0.6225, {"loss-scale": [2600, 2650], "grad-spike": [2650]}),
    "speech-translation": ("sound", 14_400, "eval_covost2-en-de_loss", 1.3485, {}),
    "asr-tts-multitask": ("sound", 48_000, "eval_loss", 4.138, {"metric-regression": [12_000]}),
    "lyrics-lm": ("sound", 370, "eval_loss", 2.1316, {"schedule": [190]}),
    "spoken-digits": ("sound", 330, "eval_wer", 0.4375, {"overfitting": [270]}),
    "whisper-ward": ("sound", 90, "eval_wer", 0.0156, {}),
    "nan-logged-as-zero": ("unclear", 200, "eval_loss", 1.29, {"non-finite": [230]}),
    "train-loss-after-resume": ("sound", 600, "eval_loss", 1.2567, {"misleading-summary": [500]}),
    "best-checkpoint-wrong-direction": ("faulty", 100, "eval_wer", 118.4, {"wrong-best": [100, 700]}),
    "last-is-not-best-no-log": ("sound", 500, "eval_accuracy", 0.8575, {"overfitting": [500]}),
    "truncated-file": ("unclear", 400, "eval_loss", 1.5286, {"damaged-log": [260]}),
    "lr-stuck-at-zero": ("faulty", 30, "eval_loss", 2.5879, {"no-progress": [1]}),
    "epoch-staircase": ("sound", 600, "eval_loss", 1.272, {"epoch-steps": [200, 400]}),
    "grpo-zero-loss-healthy": ("sound", 200, "reward", 0.7421, {}),
    "grad-accum-scaled-loss": ("sound", 400, "eval_loss", 1.0216, {"still-improving": [400], "scaled-loss": []}),
}


def source_of(name):
    return EXAMPLES / name if (EXAMPLES / name).exists() else CASES / f"{name}.json"


@pytest.mark.parametrize("name", KNOWN)
def test_conclusions(name):
    report = reportgen.diagnose(source_of(name))
    result, findings = report["result"], {one["id"]: one["steps"] for one in report["findings"]}
    value = round(result["values"][result["main"]], 4)
    assert (report["assessment"]["overall"], result["step"], result["main"], value, findings) == KNOWN[name]


@pytest.mark.parametrize("name", ["asr-wer-cer", "nan-logged-as-zero"])
def test_wording(name):
    """After a deliberate change of wording, read the new page and copy it into tests/data/gold."""
    page = markdown_of(source_of(name)).replace(reportgen.__version__, "VERSION")
    assert page == (ROOT / f"tests/data/gold/{name}.md").read_text(encoding="utf-8")
