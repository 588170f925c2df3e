"""The training arguments in a notebook's source, and the steps and endings that its outputs prove."""

import json
import random
from pathlib import Path

import pytest
from other_logs import save
from support import faults, tree, write_arguments

import reportgen
from reportgen.sources.formats.notebook.tracing import Tracer

WERS = [(100, 2.0, 0.9, 0.64), (200, 1.5, 0.4, 0.35), (300, 1.2, 0.5, 0.21), (400, 1.0, 0.6, 0.25)]
SCHEDULE = "eval_strategy='steps', eval_steps=100, save_steps=100"
LOADS_BEST = f"{SCHEDULE}, load_best_model_at_end=True"
TRAIN = "Trainer(model, args).train()"
# The step of the weights, by what selects them.
BY_HIGHEST_WER, BY_LOSS, BY_LOWEST_WER, LAST = 100, 200, 300, 400


def table(label, titles, lines):
    count, total = label.split()[0].split("/")
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in line) + "</tr>" for line in lines)
    html = f"<progress value='{count}' max='{total}'></progress>[{label}]<table><tr>{head}</tr>{body}</table>"
    return {"output_type": "display_data", "data": {"text/html": html}}


def by_step(lines=WERS):
    return table("400/400 00:09, Epoch 4/4", ("Step", "Training Loss", "Validation Loss", "Wer"), lines)


def by_epoch(label, epochs, first_loss=3.0):
    lines = [(epoch, 2 / index if index else first_loss, 1 / (index + 1)) for index, epoch in enumerate(epochs)]
    return table(label, ("Epoch", "Training Loss", "Validation Loss"), lines)


def returned(text):
    return {"output_type": "execute_result", "data": {"text/plain": text}}


def train_output(step, epoch):
    return returned(
        f"TrainOutput(global_step={step}, training_loss=1.5, metrics={{'train_loss': 1.5, 'epoch': {epoch}}})"
    )


def notebook(*sources, outputs=None, counts=None, trains_in=-1):
    counts = counts or range(1, len(sources) + 1)
    cells = []
    for source, count in zip(sources, counts, strict=True):
        cells.append({"cell_type": "code", "source": source, "execution_count": count, "outputs": []})
    cells[trains_in]["outputs"] = outputs or [by_step()]
    return save("train.ipynb", json.dumps({"cells": cells}))


def reports(path):
    built = reportgen.build(path, formats="json").reports
    return [json.loads((report.folder / "report.json").read_bytes()) for report in built]


def known_step(report):
    """Return the step of the weights, or None if the report only assumes it."""
    return None if report["result"]["assumed"] else report["result"]["step"]


@pytest.mark.parametrize(
    ("source", "step"),
    [
        (f"args = TrainingArguments('out', {SCHEDULE})", LAST),
        (f"args = TrainingArguments('out', {SCHEDULE}, metric_for_best_model='wer')", LAST),
        (f"args = TrainingArguments('out', {LOADS_BEST})", BY_LOSS),
        (f"args = transformers.Seq2SeqTrainingArguments({LOADS_BEST}, metric_for_best_model='wer')", BY_HIGHEST_WER),
        (f"args = SFTConfig({LOADS_BEST}, metric_for_best_model='eval_WER', greater_is_better=False)", BY_LOWEST_WER),
        (f"from trl import DPOConfig as Settings\nargs = Settings({LOADS_BEST})", BY_LOSS),
        (f"name = 'wer'\nargs = DPOConfig({LOADS_BEST}, metric_for_best_model=name)\nname = 'loss'", BY_HIGHEST_WER),
        (f"class CFG:\n  best = True\nargs = SFTConfig({SCHEDULE}, load_best_model_at_end=CFG.best)", BY_LOSS),
        (f"base = dict({LOADS_BEST})\nargs = SFTConfig(**{{**base, 'metric_for_best_model': 'wer'}})", BY_HIGHEST_WER),
        (f"base = dict({LOADS_BEST})\nbase['load_best_model_at_end'] = False\nargs = SFTConfig(**base)", LAST),
        (f"base = dict({SCHEDULE})\nbase.update(load_best_model_at_end=True)\nargs = SFTConfig(**base)", BY_LOSS),
        (f"args = SFTConfig({LOADS_BEST})\nargs.load_best_model_at_end = False", LAST),
        # The direction was set for the loss when the object was made.
        (f"args = SFTConfig({LOADS_BEST})\nargs.metric_for_best_model = 'wer'", BY_LOWEST_WER),
        (f"args = SFTConfig({LOADS_BEST})\nother = SFTConfig({SCHEDULE})\nlora = LoraConfig(r=8)", BY_LOSS),
        (f"def make(best=False, **more):\n  return SFTConfig(load_best_model_at_end=best, **more)\n"
         f"args = make(True, {SCHEDULE})", BY_LOSS),
        (f"%%capture\n!pip i a \\\n  b\n%env X=1\nx = !ls\nTrainer?\nargs = SFTConfig({LOADS_BEST})", BY_LOSS),
        (f"args = SFTConfig(\n  {LOADS_BEST},  # 100% sure!\n  seed=7\n  % 2,\n)\n!nvidia-smi", BY_LOSS),
        (f"with tracker() as run:\n  args = SFTConfig({LOADS_BEST}, fp16=has_gpu())", BY_LOSS),
        ("args = SFTConfig(save_steps=0.25, load_best_model_at_end=True)", BY_LOSS),
        # Unknown or ambiguous.
        (f"args = SFTConfig({SCHEDULE}, load_best_model_at_end=choose())", None),
        (f"args = SFTConfig({SCHEDULE}, **read_yaml())", None),
        (f"args = SFTConfig({LOADS_BEST}, **read_yaml())", None),
        (f"args = SFTConfig({LOADS_BEST}, metric_for_best_model=f'{{name}}')", None),
        ("args = SFTConfig(load_best_model_at_end=True, save_steps=len(data) // 8)", None),
        (f"args = SFTConfig({LOADS_BEST})\nif quick:\n  args.load_best_model_at_end = False", None),
        (f"if quick:\n  args = SFTConfig({SCHEDULE})\nelse:\n  args = SFTConfig({LOADS_BEST})", None),
        (f"args = SFTConfig({SCHEDULE})\nfor key in extra:\n  setattr(args, key, extra[key])", None),
        (f"args = SFTConfig({SCHEDULE})\nvars(args).update(extra)", None),
        (f"args = SFTConfig({SCHEDULE})\nargs = torch.load('args.bin')", None),
        (f"args = SFTConfig({SCHEDULE})\nargs = args.set_save('epoch')", None),
        (f"class MyTrainingArguments(Base): pass\nargs = MyTrainingArguments({SCHEDULE})", None),
        (f"%%writefile train.py\nargs = SFTConfig({SCHEDULE})", None),
        (f"args = SFTConfig({SCHEDULE}", None),
        (f"def make():\n  return make()\nargs = make() or SFTConfig({SCHEDULE})", None),
        # The source was edited after it ran.
        (f"args = SFTConfig({SCHEDULE}, max_steps=800)", None),
        (f"args = SFTConfig({SCHEDULE}, num_train_epochs=2)", None),
        ("args = SFTConfig(evaluation_strategy='epoch')", None),
        ("args = SFTConfig(eval_strategy='steps', eval_steps=50)", None),
    ],
)  # fmt: skip
def test_the_arguments_say_which_weights_were_left(source, step):
    assert known_step(reportgen.diagnose(notebook(source, TRAIN))) == step


@pytest.mark.parametrize(
    ("source", "step"),
    [
        (f"trainer = SFTTrainer(model=model, args=SFTConfig({SCHEDULE}))\nmodel.train()\n%time trainer.train()", LAST),
        ("trainer = MyTrainer(args=args)\ntrainer.args.load_best_model_at_end = False\ntrainer.train()", LAST),
        ("trainer = Trainer(args=args)\ntry:\n  trainer.train()\nexcept KeyboardInterrupt:\n  pass", BY_LOSS),
        ("for seed in seeds:\n  args.seed = seed\n  Trainer(args=args).train()", BY_LOSS),
        ("trainer.train()", BY_LOSS),
        ("other = SFTConfig()\ntrainer.train()", None),
        ("trainer = build_trainer()\ntrainer.train()", None),
        ("Trainer(args=args).train(resume_from_checkpoint=True)", None),
        ("Trainer(args=args).hyperparameter_search()", None),
        ("!python train.py", None),
    ],
)
def test_the_arguments_are_those_of_the_trainer_that_trained(source, step):
    assert known_step(reportgen.diagnose(notebook(f"args = SFTConfig({LOADS_BEST})", source))) == step


@pytest.mark.parametrize(
    ("counts", "step"),
    [
        ([1, 2, 3], LAST),
        ([2, 1, 3], BY_LOSS),
        ([1, None, 3], BY_LOSS),
        ([None, None, None], LAST),
        ([7, 1, 1], LAST),  # The kernel was restarted.
        ([1, 9, 5], None),  # The second cell may have run before the training too.
    ],
)
def test_cells_count_in_the_order_in_which_they_ran(counts, step):
    path = notebook(f"args = SFTConfig({LOADS_BEST})", f"args = SFTConfig({SCHEDULE})", TRAIN, counts=counts)
    assert known_step(reportgen.diagnose(path)) == step


def test_a_cell_that_cannot_be_parsed_spoils_only_the_names_in_it():
    for broken, step in [("print 'hello'", BY_LOSS), ("args.load_best_model_at_end = $x", None), ("(" * 999, BY_LOSS)]:
        assert known_step(reportgen.diagnose(notebook(f"args = SFTConfig({LOADS_BEST})", broken, TRAIN))) == step


def test_each_training_of_a_cell_has_its_own_arguments():
    source = f"args = SFTConfig({LOADS_BEST})\n{TRAIN}\nargs = SFTConfig({SCHEDULE})\n{TRAIN}"
    other = by_step([(step, loss + 1, *scores) for step, loss, *scores in WERS])
    assert [known_step(report) for report in reports(notebook(source, outputs=[by_step(), other]))] == [BY_LOSS, LAST]


def test_the_highest_wer_is_a_fault_and_nothing_private_is_published():
    source = (
        "open('ran', 'w')\ntoken = 'hf_SECRET'\n"
        f"args = SFTConfig('/home/SECRET/out', {LOADS_BEST}, metric_for_best_model='wer', learning_rate=1e-4,"
        " hub_token=token, run_name='SECRET', optim='/home/SECRET', seed=draw())"
    )
    (report,) = reports(notebook(source, TRAIN))
    assert "wrong-best" in faults(report)
    assert report["hyperparameters"] == {
        "learning_rate": 1e-4,
        "metric_for_best_model": "wer",
        "greater_is_better": True,
        "load_best_model_at_end": True,
        "save_strategy": "steps",
    }
    assert b"SECRET" not in b"".join(tree("output").values())
    assert not Path("ran").exists()


def test_functions_that_call_each_other_without_end_are_given_up():
    functions = "".join(f"def f{index}():\n  f{index + 1}()\n  f{index + 1}()\n" for index in range(40))
    path = notebook(f"{functions}f0()\nargs = SFTConfig({LOADS_BEST})", TRAIN)
    assert known_step(reportgen.diagnose(path)) is None


@pytest.mark.parametrize("value", ["1e999", "0x" + "f" * 999, "-3", "0", "True", "None", "'x'", "2j", "{}", "[1]"])
def test_an_argument_may_have_any_value(value):
    names = (
        "max_steps", "num_train_epochs", "eval_steps", "save_steps", "eval_strategy", "save_strategy", "learning_rate",
        "metric_for_best_model", "greater_is_better", "load_best_model_at_end", "gradient_accumulation_steps",
    )  # fmt: skip
    for name in names:
        source = f"args = SFTConfig(**{{**dict({LOADS_BEST}), '{name}': {value}}})"
        assert reportgen.diagnose(notebook(source, TRAIN))["status"] == "finished"


def test_any_python_can_be_traced():
    """Our own source has most of Python's syntax."""
    paths = sorted(Path(reportgen.__file__).parent.rglob("*.py"))
    for path in random.Random(0).sample(paths, 25):
        source = path.read_text(encoding="utf-8")
        without_functions = source.replace("def ", "if x: #").replace("return ", "x = ")
        assert Tracer().trace_cell(source) == Tracer().trace_cell(without_functions) == []


@pytest.mark.parametrize(
    ("outputs", "unit", "places", "status"),
    [
        ([by_epoch("300/300 00:09, Epoch 3/3", [1, 2, 3])], "step", [100, 200, 300], "finished"),
        ([by_epoch("300/300 00:09, Epoch 3/3", [2, 3])], "step", [200, 300], "finished"),
        ([by_epoch("60/60 00:09, Epoch 0/1", [0])], "step", [60], "finished"),
        ([by_epoch("251/900 00:09 < 00:30, 3.00 it/s, Epoch 2.50/9", [1, 2])], "step", [100, 200], "incomplete"),
        ([by_epoch("20/20 00:09, Epoch 4/5", [0, 2, 4]), train_output(20, 20 / 4.5)], "step", [4, 13, 20], "finished"),
        ([by_epoch("20/20 00:09, Epoch 4/5", [0, 2, 4], "No log")], "step", [4, 13, 20], "finished"),
        # max_steps ends the training within an epoch, so the plan does not give the length of one.
        ([by_epoch("25/25 00:09, Epoch 2/3", [1, 2, 2]), train_output(25, 2.5)], "step", [10, 20, 25], "finished"),
        ([by_epoch("240/240 00:09, Epoch 2/3", [1, 2]), train_output(240, 2.4)], "step", [100, 240], "finished"),
        ([by_epoch("240/240 00:09, Epoch 2/3", [1, 2])], "epoch", [1, 2], "finished"),
        ([by_epoch("240/240 00:09, Epoch 2/3", [1, 2, 2])], "row", [1, 2, 3], "finished"),
        ([by_epoch("30/30 00:09, Epoch 2/3", [0, 1, 2], "No log")], "row", [1, 2, 3], "finished"),
        ([by_epoch(f"90/90 00:09, Epoch 1/{2**63 - 1}", [0, 1]), train_output(90, 1.5)], "row", [1, 2], "finished"),
    ],
)  # fmt: skip
def test_a_table_by_epoch_has_steps_only_if_they_follow(outputs, unit, places, status):
    run = reportgen.load(notebook("", outputs=outputs))
    assert (run.unit, run.series["eval_loss"].steps.tolist(), run.status) == (unit, places, status)


def test_an_overwritten_line_may_have_been_the_best():
    source = f"args = SFTConfig(save_strategy='epoch', load_best_model_at_end=True)\n{TRAIN}"
    whole = [by_epoch("20/20 00:09, Epoch 5/5", [1, 2, 3, 4, 5])]
    overwritten = [by_epoch("20/20 00:09, Epoch 4/5", [0, 2, 4]), train_output(20, 20 / 4.5)]
    assert reportgen.load(notebook(source, outputs=whole)).setup.loads_best is True
    assert reportgen.load(notebook(source, outputs=overwritten)).setup.loads_best is None


def test_an_error_in_the_next_train_is_not_that_of_the_training_before():
    frames = ["/lib/transformers/trainer.py in train(self)", "RuntimeError: bad shape"]
    error = {"output_type": "error", "ename": "RuntimeError", "evalue": "bad shape", "traceback": frames}
    first, second = reports(notebook("", outputs=[by_step(), error]))
    assert (first["status"], "crash" in faults(first), second["status"]) == ("finished", False, "crashed")


def test_a_printed_line_shows_which_checkpoint_was_loaded():
    line = {"output_type": "stream", "text": "Loading best model from /home/me/out/checkpoint-300 (score: 0.21).\n"}
    assert known_step(reportgen.diagnose(notebook("", outputs=[by_step(), line]))) == BY_LOWEST_WER


def test_saved_arguments_count_before_those_in_a_cell():
    Path("run").mkdir()
    notebook("args = TrainingArguments(seed=1)\ntrainer = Trainer(args=args)\ntrainer.train()").rename(
        "run/train.ipynb"
    )
    write_arguments(seed=2)
    assert reportgen.load("run").setup.hyperparameters["seed"] == 2
