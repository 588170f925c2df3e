"""Seeds in groups, a baseline, and which runs belong together."""

import json
import math
import re
import statistics
import zlib
from pathlib import Path

import pytest
from support import falling, history, write_arguments, write_state

import reportgen
from reportgen.builds import pipeline


def run(name, score, rate=None, seed=None, **fields):
    loss = falling(20) + zlib.crc32(name.encode()) % 1000 / 1e4  # Runs with equal logs would be copies.
    path = write_state(history(loss=loss, eval_f1=[0.1, score]), f"runs/{name}/trainer_state.json", **fields)
    if rate:
        write_arguments(path.parent, learning_rate=rate, seed=seed)


def seeds(name, scores):
    for seed, score in enumerate(scores):
        run(f"{name}-seed{seed}", score)


def groups(baseline=None, **comparison):
    reportgen.build("runs", formats="json", config={"comparison": comparison}, baseline=baseline)
    return {group["name"]: group for group in json.loads(Path("output/index.json").read_text())["groups"]}


def page(suffix="md", **comparison):
    hidden = {"max_other_figures": 0, "figures": {"loss": {"hide": True}}}
    reportgen.build("runs", formats=suffix, config=hidden | {"comparison": comparison})
    return Path(f"output/index.{suffix}").read_text(encoding="utf-8").replace("\N{NO-BREAK SPACE}", " ")


def test_runs_that_differ_only_in_their_seed_form_a_group():
    scores = {1e-3: [0.5, 0.9, 0.4], 1e-2: [0.7, 0.72, 0.71]}
    for rate, own in scores.items():
        for seed, score in enumerate(own):
            run(f"r{score}", score, rate, seed)
    found = groups()
    assert [(name, one["n"], one["rank"]) for name, one in found.items()] == [
        ("learning_rate=0.01", 3, 1),
        ("learning_rate=0.001", 3, 2),
    ]
    assert found["learning_rate=0.001"]["std"] == pytest.approx(statistics.stdev(scores[1e-3]))
    figure = json.loads(re.search(r'id="figure-result".*?json">(.*?)</script>', page("html"), re.DOTALL)[1])
    assert figure["x"]["scale"] == "log"
    assert sorted(figure["panels"][0]["curves"][-1]["y"]) == [0.4, 0.5, 0.9]


def test_one_seed_twice_means_that_something_unrecorded_differs():
    for name in ("de-seed1", "de-seed2", "fr-seed1", "fr-seed2"):
        run(name, 0.5, 1e-3, int(name[-1]))
    assert list(groups()) == ["de", "fr"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("auto", ["a", "b"]), ("off", ["a-seed0", "a-seed1", "b-seed0"]), ({"x": "*0"}, ["x", "a-seed1"])],
)
def test_groups_by_name_by_hand_or_not_at_all(setting, expected):
    seeds("a", [0.9, 0.5])
    seeds("b", [0.4])
    assert list(groups(groups=setting)) == expected


@pytest.mark.parametrize(
    ("a", "b", "says"),
    [
        ([0.9], [0.5], "With one seed"),
        ([0.5, 0.9, 0.8], [0.6, 0.7, 0.8], "within the variation between seeds"),
        ([0.9, 0.91, 0.92], [0.5, 0.51, 0.52], "3 seeds are too few to be sure"),
        ([0.60, 0.62, 0.64, 0.66], [0.57, 0.59, 0.61, 0.63], "only a little larger"),
        ([0.9, 0.91, 0.92, 0.9], [0.5, 0.51, 0.52, 0.5], "clearly larger"),
    ],
)
def test_the_lead_is_held_against_the_spread(a, b, says):
    seeds("a", a)
    seeds("b", b)
    assert re.search(f"^a.* has the best F1.*{says}", page(), re.MULTILINE)


def test_failed_and_unfinished_members_are_named_and_stay_out_of_the_mean():
    seeds("a", [0.5, 0.7, math.nan])
    seeds("b", [0.4])
    run("a-seed3", 0.2, max_steps=999)
    write_state(history(loss=[2]), "runs/a-seed4/trainer_state.json", max_steps=200)
    assert (groups()["a"]["n"], groups()["a"]["mean"], len(groups()["a"]["runs"])) == (2, 0.6, 5)
    text = page()
    assert "a has the best F1" in text
    assert "No usable score: a-seed2 and a-seed4." in text
    assert "not in the mean: a-seed3." in text
    assert "| 2 of 5 |" in text


def test_a_mean_curve_ends_with_its_shortest_run():
    run("a-seed1", 0.5)
    write_state(history(loss=falling(10), eval_f1=[0.1, 0.5]), "runs/a-seed2/trainer_state.json")
    figure = json.loads(re.search(r'id="figure-loss".*?json">(.*?)</script>', page("html"), re.DOTALL)[1])
    assert figure["panels"][0]["curves"][0]["x"][-1] == 100
    assert len(figure["panels"][0]["curves"][0]["band"]) == 2


def test_a_baseline_may_be_a_run_or_a_group():
    seeds("a", [0.5, 0.7])
    seeds("b", [0.4])
    assert [one["difference"] for one in groups("runs/a-seed0").values()] == pytest.approx([0.1, -0.1])
    assert "-0.2000 worse" in page(baseline="a")
    assert "+0.2000 better" in page(baseline="b")
    assert "such as 'b'" in str(reportgen.build("runs", formats="json", baseline="c").errors[0])


def test_ranking_by_the_best_evaluation():
    run("a", 0.05)
    run("b", 0.08)
    assert [one["rank"] for one in groups().values()] == [1, 2]
    assert [one["rank"] for one in groups(rank_by="best").values()] == [1, 1]


@pytest.mark.parametrize("column", ["loss", "eval_loss"])
def test_a_sweep_with_only_a_loss_stays_together(column):
    for name, first in (("a", 9), ("b", 2)):
        rows = [row | {"epoch": row["step"] / 30} for row in history(**{column: [first, 1.5, first / 10]})]
        write_state(rows, f"runs/{name}/trainer_state.json")
    assert [(name, one["rank"]) for name, one in groups().items()] == [("b", 1), ("a", 2)]


def test_sets_of_24_and_25_are_ranked_together_only_on_the_configs_word():
    for size in (24, 25):
        write_state(
            history(eval_f1=[size / 100], eval_runtime=[0.5123], eval_samples_per_second=[round(size / 0.5123, 3)]),
            f"runs/{size}/trainer_state.json",
        )
    assert [one["rank"] for one in groups().values()] == [None, None]
    assert [one["rank"] for one in groups(comparable=True).values()] == [1, 2]


def test_unrelated_runs_share_no_figure():
    seeds("a", [0.5, 0.7])
    for name in "xy":
        write_state(history(loss=falling(20), eval_wer=[0.5, 0.2]), f"runs/{name}/trainer_state.json")
    legends = re.findall(r'<ul class="legend">(.*?)</ul>', page("html"), re.DOTALL)
    assert {"".join(re.findall(r"</span>(\w)</li>", legend)) for legend in legends} == {"a", "xy"}


def test_a_run_keeps_its_colour_and_the_config_can_set_it():
    def colours(**comparison):
        return {
            name: colour
            for colour, name in re.findall(r'--colour: ([^"]*)"></span>(\w+)</li>', page("html", **comparison))
        }

    run("m", 0.5)
    run("n", 0.6)
    before = colours()
    run("a", 0.9)
    assert colours().items() > before.items()
    assert colours(colours={"m": "teal"})["m"] == "#008080"


def test_an_unchanged_run_is_not_read_again_unless_its_digest_is_damaged(monkeypatch):
    seeds("a", [0.5, 0.7, 0.6])
    groups()
    read, read_run = [], pipeline.read_run
    monkeypatch.setattr(pipeline, "read_run", lambda source: read.append(source.name) or read_run(source))
    run("a-seed0", 0.8)
    manifest = Path("output/a-seed1/.reportgen.json")
    manifest.write_text(re.sub(r'("digest": ".{40}).{4}', r"\1AAAA", manifest.read_text()))
    assert groups()["a"]["mean"] == pytest.approx(0.7)
    assert read == ["a-seed0", "a-seed1"]


def grid(*more):
    for row, rate in enumerate((1e-4, 1e-3, 1e-2)):
        for rank in (2, 8, 32):
            name = f"lr{row}-r{rank}"
            run(name, math.nan if (row, rank) == (2, 2) else 0.5 + rank / 100 - abs(row - 1) / 10)
            write_arguments(f"runs/{name}", learning_rate=rate, seed=0, **dict.fromkeys(more, (row + rank) % 5 + 1))
            Path(f"runs/{name}/adapter_config.json").write_text(json.dumps({"r": rank, "lora_alpha": 2 * rank}))


def test_two_settings_get_a_line_for_each_value_and_a_word_on_the_edge():
    grid()
    text = page()
    assert "F1 by learning_rate and lora_rank" in text
    assert "A ring marks the best. A cross" in text
    assert re.findall(r"The (\w+) (\w+) was best", text) == [("highest", "lora_rank")]


def test_a_run_that_crashed_before_any_evaluation_is_a_failed_cell():
    grid()
    write_state(history(loss=falling(3)), "runs/lr2-r32/trainer_state.json", max_steps=200)
    text = page()
    assert "F1 by learning_rate and lora_rank" in text
    assert "A cross" in text
    assert "unrelated" not in text


def test_an_unknown_setting_is_not_a_different_one():
    for seed, model in enumerate(({"architectures": ["BertModel"]}, {}, {"architectures": ["BertModel"]})):
        run(f"a-seed{seed}", 0.5, 1e-3, seed)
        Path(f"runs/a-seed{seed}/config.json").write_text(json.dumps({"model_type": "bert"} | model))
    run("a-seed3", 0.6)
    assert [group["n"] for group in groups().values()] == [4]


def test_more_settings_get_a_figure_each():
    grid("warmup_steps")
    assert set(re.findall(r"Figure \d+\. F1 by (\w+)\.", page())) == {"learning_rate", "lora_rank", "warmup_steps"}


def test_a_round_eval_size_and_a_similar_loss_do_not_make_one_task():
    for name, per_epoch in {"a": 600, "b": 600, "c": 59, "d": 118, "e": 2750}.items():
        logged = {"eval_loss": 0.3, "eval_runtime": 2, "eval_samples_per_second": 50}
        write_state([logged | {"step": 3 * per_epoch, "epoch": 3}], f"runs/{name}.json")
    text = page()
    assert "4 runs are ranked in 2 separate tables" in text
    assert "e is not ranked" in text


@pytest.mark.parametrize("broken", ["", '{"log_history": []}'], ids=["unreadable", "without a result"])
def test_the_index_is_rebuilt_without_a_baseline_that_broke(broken):
    for name in "abc":
        run(name, ord(name) / 200)
    assert "Difference" in page(baseline="a")
    Path("runs/a/trainer_state.json").write_text(broken)
    text = page(baseline="a")
    assert "Difference" not in text
    assert "so no differences are shown" in text
    assert ("a/report" in text) == bool(broken)


def test_the_baseline_may_be_a_group_as_the_page_or_its_runs_name_it():
    for name, rate in (("small", 0.1), ("large", 0.2)):
        for seed in (1, 2):
            run(f"{name}-seed{seed}", rate + seed / 100, rate, seed)
    assert "**learning_rate=0.1**" in page()
    assert groups(baseline="small")["learning_rate=0.1"]["difference"] == 0


def test_a_pointer_and_a_bare_list_among_logs_are_not_left_out():
    write_state(history(loss=[2, 1]), "runs/state.json")
    Path("runs/bare.json").write_text(json.dumps(history(loss=[3, 1])))
    Path("runs/pointer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = reportgen.build("runs", formats="json")
    assert [one.name for one in result.reports] == ["bare", "state"]
    assert "git lfs pull" in str(result.errors[0])


def test_the_index_has_the_test_score_and_holds_a_lead_against_the_intervals():
    for name, accuracy in (("a", 0.8), ("b", 0.78)):
        rows = history(eval_accuracy=[accuracy], eval_runtime=[2], eval_samples_per_second=[100])
        write_state(rows, f"runs/{name}/trainer_state.json")
    Path("runs/a/test_results.json").write_text('{"test_accuracy": 0.7125}')
    text = page()
    assert "Accuracy (test)" in text
    assert "0.7125" in text
    assert "95% intervals overlap" in text


def test_a_baseline_that_is_alone_in_its_group_is_marked():
    run("a-seed1", 0.5, 1e-4, 1)
    run("a-seed2", 0.6, 1e-4, 2)
    run("b-seed1", 0.7, 2e-4, 1)
    reportgen.build("runs", formats="md", baseline="b-seed1")
    assert "| baseline |" in Path("output/index.md").read_text(encoding="utf-8")
