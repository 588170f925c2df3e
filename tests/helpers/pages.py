"""The pages that the browser tests open."""

import json

from support import CASES, EXAMPLES, falling, history, write_state

import reportgen

LOG = json.loads((EXAMPLES / "fp16-finetune/trainer_state.json").read_text())["log_history"]
ODD = "eval_</script><b>模型_loss"


def wide_rows():
    """20 evaluations, which fold their table, of 20 metrics. No two values are written alike."""
    columns = {
        f"eval_measure_{name}": [number / 100 + row / 10_000 for row in range(1, 21)]
        for number, name in enumerate("abcdefghijklmnopqrst")
    }
    return history(**columns)


def build_site(folder):
    rows = history(every=1, loss=falling(20_000), **{ODD: [3, 1.5, 2]})
    rows += [{"step": 20_000, "=SUM(1)_loss": 2, "=SUM(1)_runtime": 1}]
    made_up = [write_state(rows, folder / "long.json"), write_state(wide_rows(), folder / "wide.json")]
    config = {"notes": "See ![a plot](https://example.invalid/plot.png)."}
    reportgen.build([EXAMPLES, CASES / "nan-logged-as-zero.json", *made_up], folder, formats="html,csv", config=config)
    for name, best in {"a-seed1": 0.5, "a-seed2": 0.6, "b-seed1": 0.9, "b-seed2": float("nan")}.items():
        write_state(history(loss=falling(20), eval_loss=[2, 1, best]), folder / "seeds" / f"{name}.json")
    reportgen.build(folder / "seeds", folder / "sweep", formats="html")
    return folder
