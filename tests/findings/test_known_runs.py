"""What the reports of the examples and of the simulated cases must say, and must not."""

import pytest
from support import CASES, EXAMPLES, faults, markdown_of

import reportgen

KNOWN = {
    "asr-wer-cer": (
        [],
        [
            "| WER <sub>eval_wer</sub> | lower | **18.21%** | 18.21% | 10,000 |",
            "**3.42%**",
            "checkpoint-10000 by validation loss",
            "batch size | 128 ",
            "mean loss of 0.5248",
            "average 0.8617",
            "resume at step 2,500",
            "warm-up of about 1,000 steps to 8e-5",
            "as fractions",
        ],
        ["Throughput |", "| Run time |"],
    ),
    "fp16-finetune": (
        [],
        [
            "from 512 to 4,096, with drops at steps 2,600 and 2,650",
            "at 2,650 coincides with a gradient norm of 35.3",
            "batch size | 128 ",
            "ETA (bookkeeping)",
            "cosine decay",
        ],
        ["figures/eta"],
    ),
    "speech-translation": (
        [],
        [
            "en-de_loss</sub> | lower | **1.3485** | 1.3485 | 14,000",
            "zh-en_loss</sub> | lower | **2.6148** | 2.6139 | 10,000",
            "**1.6740** | 1.6737 | 11,000",
            "### Evaluation: peoplespeech-clean-transcription",
        ],
        [],
    ),
    "asr-tts-multitask": (
        ["metric-regression"],
        [
            "Incomplete at step 48,000 of 310,005",
            "**0.7672** | 0.5453 | 12,000",
            "41% worse",
        ],
        [],
    ),
    "lyrics-lm": ([], ["**2.132** (saved weights, step 370;", "It looks sound.", "cyclic"], []),
    "nan-logged-as-zero": (
        ["non-finite"],
        [
            "between steps 220 and 230",
            "gradient norm is not finite from step 230",
            "17 zero losses from step 240 most likely",
            "validation loss is not finite from step 300",
            "last good evaluation is step 200 (validation loss 1.29)",
        ],
        ["0.8746", "**0** (step"],
    ),
    "train-loss-after-resume": (
        [],
        [
            "0.2007 is below every logged loss (lowest 1.192)",
            "average 1.399",
            "resume at step 500 would",
            "(80 s)",
        ],
        ["7.5 steps/s", "**0.2007"],
    ),
    "best-checkpoint-wrong-direction": (
        ["wrong-best"],
        [
            "step 100, where WER is 118.40%, the worst of 8",
            "27.80% at step 700",
            "28.30%",
            "greater_is_better=False",
            "load_best_model_at_end",
        ],
        ["11840", "checkpoint-700"],
    ),
    "last-is-not-best-no-log": (
        ["overfitting"],
        [
            "**0.3700** | 0.3700 | 500 | 0.6030 | 1,200",
            "**0.8575** | 0.8575 | 500 | 0.8250 | 1,200",
            "63% worse",
            "only at steps 500 and 1,000 (logging_steps is 500)",
            "<sub>divergence</sub> | The log is too short",
            " | – | ",
        ],
        [],
    ),
    "truncated-file": (
        ["damaged-log"],
        [
            "truncated-file.json is cut off",
            "28 complete rows, to step 260",
            "header says step 400",
            "planned length is lost",
        ],
        ["step 27", "Finished"],
    ),
    "lr-stuck-at-zero": (
        ["no-progress"],
        [
            "0 in all 30 rows",
            "Validation loss stayed at 2.588",
            "fp16 overflow",
            "step 30 of 200",
            "<sub>grad-spike</sub> | Not logged",
        ],
        ["warm-up of", "scale collapsed"],
    ),
    "epoch-staircase": ([], ["drops after steps 200 (", "and 400 ("], []),
    "grpo-zero-loss-healthy": (
        [],
        [
            "### Figure 1\n\n![Reward",
            "from 0.2356 to a mean of 0.742",
            "over its last 4 rows",
            "zero, negative or rising loss is normal",
        ],
        ["training loss |", "logarithmic"],
    ),
    "grad-accum-scaled-loss": (
        [],
        ["7.9 to 8.1 times the validation loss", "gradient accumulation"],
        ["8 here"],
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_report(name):
    source = EXAMPLES / name if (EXAMPLES / name).exists() else CASES / f"{name}.json"
    expected, says, avoids = KNOWN[name]
    text = markdown_of(source)
    assert faults(reportgen.diagnose(source)) == expected
    assert [phrase for phrase in says if phrase not in text] == []
    assert [phrase for phrase in avoids if phrase in text] == []
