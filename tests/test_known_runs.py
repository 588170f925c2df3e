"""What the reports of the examples and of the simulated cases must say, and must not."""

import pytest
from support import CASES, EXAMPLES, faults, markdown_of

import reportgen

KNOWN = {
    "asr-wer-cer": (
        ["misleading-summary"],
        [
            "| eval_wer | lower | **18.21%** | 10,000 |",
            "**3.42%**",
            "checkpoint-10000 by eval_loss",
            "batch size | 128 ",
            "train_loss of 0.5248",
            "average 0.8617",
            "resume at step 2500",
            "warm-up of about 1000 steps to 8e-5",
            "as fractions",
        ],
        ["Throughput |", "| Run time |"],
    ),
    "fp16-finetune": (
        [],
        [
            "from 512 to 4096, with drops at steps 2600 and 2650",
            "at 2650 coincides with a gradient norm of 35.3",
            "batch size | 128 ",
            "ETA (bookkeeping)",
            "cosine decay",
        ],
        ["figures/eta"],
    ),
    "speech-translation": (
        [],
        [
            "en-de_loss | lower | **1.349** | 14,000",
            "zh-en_loss | lower | **2.614** | 10,000",
            "**1.674** | 11,000",
            "### Evaluation: peoplespeech-clean-transcription",
        ],
        [],
    ),
    "asr-tts-multitask": (
        ["metric-regression"],
        [
            "**Incomplete**: step 48,000 of 310,005, 15%",
            "**0.5453** | 12,000 | 0.7672",
            "41% worse",
            "**Loss: asr.**",
            "**Loss: tts.**",
        ],
        [],
    ),
    "lyrics-lm": ([], ["**2.132** (step 370)", "No problem found in the log", "cyclic"], []),
    "nan-logged-as-zero": (
        ["non-finite"],
        [
            "between steps 220 and 230",
            "grad_norm is not finite from step 230",
            "17 zero losses from step 240 most likely",
            "eval_loss is not finite from step 300",
            "last good evaluation is step 200 (eval_loss 1.29)",
        ],
        ["0.8746", "**0** (step"],
    ),
    "train-loss-after-resume": (
        ["misleading-summary"],
        [
            "**1.198** (step 600)",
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
            "step 100, where eval_wer is 118.40%, the worst of 8",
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
            "**0.3700** | 500 | 0.6030 | 1200",
            "**0.8575** | 500 | 0.8250 | 1200",
            "63% worse",
            "only at steps 500 and 1000 (logging_steps is 500)",
            "Too little data to check for divergence, loss-spike",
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
            "**1.4** (step 260)",
        ],
        ["step 27", "Finished"],
    ),
    "lr-stuck-at-zero": (
        ["no-progress"],
        ["0 in all 30 rows", "exactly 2.5879 at all 3", "fp16 overflow", "step 30 of 200", "check for grad-spike"],
        ["warm-up", "loss scale"],
    ),
    "epoch-staircase": ([], ["epoch boundaries, after steps 200 (", "and 400 (", "best at the end (1.272)"], []),
    "grpo-zero-loss-healthy": (
        [],
        [
            "### Figure 1\n\n![Reward",
            "from about 0.288 to 0.736",
            "means of 5 rows",
            "zero, negative or rising loss is normal",
        ],
        ["training loss |", "logarithmic"],
    ),
    "grad-accum-scaled-loss": ([], ["7.9 to 8.1 times eval_loss", "gradient accumulation", "**8.178**"], ["8 here"]),
}


@pytest.mark.parametrize("name", KNOWN)
def test_report(name):
    source = EXAMPLES / name if (EXAMPLES / name).exists() else CASES / f"{name}.json"
    expected, says, avoids = KNOWN[name]
    text = markdown_of(source)
    assert faults(reportgen.diagnose(source)) == expected
    assert [phrase for phrase in says if phrase not in text] == []
    assert [phrase for phrase in avoids if phrase in text] == []
