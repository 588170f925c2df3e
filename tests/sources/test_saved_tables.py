"""Tables and predictions as spreadsheets, pandas and hand-made scripts save them."""

import csv
import io
import json
import random

import pytest
from other_logs import save
from support import history, write_state

import reportgen
from reportgen.errors import InputError
from reportgen.sources.text import decode_table

WORDS = ["après", "größe", "São João", "don\u2019t", "£5", "5 €", "25°", "ÉTÉ", "blåbær", "É"]
ONLY_UNICODE = ["😀", "\x1b[0m é", "ሰላም", "今天", "Ã©", "\u200f", "a\0b", "# coding: cp1252 é"]


def points(contents, name="log.csv"):
    series = reportgen.load(save(name, contents)).series
    return {key: dict(zip(each.steps.tolist(), each.values.tolist(), strict=True)) for key, each in series.items()}


@pytest.mark.parametrize("plain_rows", [0, 2000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_one_word_is_enough_for_any_encoding(encoding, plain_rows):
    for word in WORDS if encoding == "cp1252" else WORDS + ONLY_UNICODE:
        for text in (f"{word},a\n" + "1,2\n" * plain_rows, "1,2\n" * plain_rows + f"a,{word}\n"):
            assert decode_table(text.encode(encoding), "log.csv") == (text.encode(), encoding == "cp1252")


def test_a_table_from_excel_on_windows():
    assert points("step,précision\r\n1,2\r\n".encode("cp1252")) == {"précision": {1: 2}}


def test_bytes_in_no_known_encoding_are_refused():
    with pytest.raises(InputError, match="as UTF-8"):
        points("step,loss,。\n1,2,3\n".encode("cp932"))


@pytest.mark.parametrize(
    "table",
    [
        "step\tloss\n1000\t8,487\n12000\t2,868\n",
        "step;loss\n1,000;8.487\n12,000;2.868\n",
        "step;loss\n1.000;8,487\n12.000;2,868\n",
        "step;loss\n1 000;8,487\n12 000;2,868\n",
        'step,loss\n1000,"8,487"\n12000,"2,868"\n',
        'step,loss\n"1,000",8.487\n"12,000",2.868\n',
        "step;metric;value\n1000;loss;8,487\n12000;loss;2,868\n",
        "step;loss;lr\n1000;8,487;0.0001\n12000;2,8680;4.5e-05\n",
        'step,loss,gpus\n1000,8.487,"0,1"\n12000,2.8680,"0,1"\n',
    ],
)
def test_the_decimal_mark_follows_from_the_whole_table(table):
    assert points(table)["loss"] == {1000: 8.487, 12000: 2.868}


def test_the_last_row_can_decide_the_decimal_mark(monkeypatch):
    monkeypatch.setattr("reportgen.sources.formats.table.cells._CELLS_AT_A_TIME", 2)
    assert points("step\tnorm\n1\t2,868\n2\t3\n3\t0,5\n") == {"norm": {1: 2.868, 2: 3, 3: 0.5}}
    assert points("step;tokens;loss\n1;2,868;3\n2;3,000;0.5\n")["tokens"] == {1: 2868, 2: 3000}


@pytest.mark.parametrize(
    "table",
    [
        "step\tnorm\n1\t3\n2\t2,868\n",
        "step;loss\n500;3\n2,868;1,250\n",
        "step;loss;lr\n1;3;0.01\n2;2,868;0.01\n",
        "step;loss\n1;0.5\n2;2,868\n3;0,5\n",
    ],
)
def test_an_ambiguous_number_is_refused_with_its_line(table):
    with pytest.raises(InputError, match=r"line 3 .*2,868 may be 2\.868 or 2868; save the table"):
        points(table)


def test_a_row_of_totals_is_no_row():
    assert points(",step,loss\n0,10,2\n1,20,1\nTotal,30,3\n,,\n") == {"loss": {10: 2, 20: 1}}
    assert "totals" in reportgen.load("log.csv").notices[0]
    assert points("run,step,loss\nmean,1,2\nmean,2,1\n") == {"loss": {1: 2, 2: 1}}


def test_a_quotation_in_a_note_swallows_no_rows_of_a_log():
    assert points('step\tloss\tnote\n1\t3\t"from here\n2\t2\t\n3\t1\tto here"\n') == {"loss": {1: 3, 2: 2, 3: 1}}


@pytest.mark.parametrize("seed", range(20))
def test_no_value_is_lost_to_a_rounded_epoch(seed):
    generator = random.Random(seed)
    rows_per_epoch = generator.choice([0.7, 1.1, 1.5, 2, 7])
    digits = generator.choice([0, 1])
    logged = {"loss": [], "val_loss": []}
    rows = []
    for number in range(1, 25):
        name = generator.choice(list(logged))
        logged[name].append(100 - number)
        rows.append((name, round(number / rows_per_epoch, digits), 100 - number))

    wide = "epoch,loss,val_loss\n" + "".join(
        f"{epoch},{value},\n" if name == "loss" else f"{epoch},,{value}\n" for name, epoch, value in rows
    )
    by_name = sorted(rows, key=lambda row: row[0])
    long = "metric,epoch,value\n" + "".join(f"{name},{epoch},{value}\n" for name, epoch, value in by_name)
    for table in (wide, long):
        assert {name: list(values.values()) for name, values in points(table).items()} == logged


@pytest.mark.parametrize(
    ("name", "table", "unit"),
    [
        ("log.csv", "_step,loss\n0,3\n1,2\n2,1\n", "row"),
        ("log.csv", "batch,loss\n8,3\n16,2\n24,1\n", "row"),
        ("log.csv", "Step,a - loss\n0,3\n1,2\n2,1\n", "row"),
        ("log.csv", "total_steps,loss\n90,3\n90,2\n90,1\n", "row"),
        ("log.csv", "step,loss\n0.5,3\n1,2\n1.5,1\n", "row"),
        ("log.csv", "epoch,loss\n1,3\n2,2\n2,1\n", "row"),
        ("log.csv", "train/global_step,a - loss\n10,3\n20,2\n30,1\n", "step"),
        ("run-train-tag-epoch_loss.csv", "Wall time,Step,Value\n1,0,3\n2,1,2\n3,2,1\n", "epoch"),
    ],
)
def test_only_a_step_is_called_a_step(name, table, unit):
    run = reportgen.load(save(name, table))
    assert run.unit == unit
    assert [series.values.tolist() for series in run.series.values()] == [[3, 2, 1]]


def test_a_counter_that_the_config_names_is_the_step():
    path = save("log.csv", "batch,loss\n8,3\n16,2\n")
    report = reportgen.diagnose(path, config={"columns": {"step": "batch"}})
    assert (report["step_unit"], report["global_step"]) == ("step", 16)


def pairs_in(contents, name):
    write_state(history(loss=[2, 1]))
    save(f"run/{name}", contents)
    saved = reportgen.load("run").predictions
    return list(zip(saved.references, saved.predictions, strict=True))


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("opens", range(4))
@pytest.mark.parametrize("distance", range(1, 8))
def test_a_quotation_may_open_in_one_cell_and_close_in_any_later_one(delimiter, opens, distance):
    cells = [f"text {number}" for number in range(12)]
    cells[opens] = '"' + cells[opens]
    cells[opens + distance] += '"'
    pairs = list(zip(cells[::2], cells[1::2], strict=True))
    lines = [delimiter.join(pair) for pair in [("reference", "prediction"), *pairs]]
    assert pairs_in("\n".join(lines), "predictions.csv") == pairs


@pytest.mark.parametrize("delimiter", "\t,;")
def test_a_quoted_cell_keeps_its_lines(delimiter):
    texts = ["plain", "one\ntwo", "well, yes\nno, never", "a; b\n\nc; d", "def f():\n\treturn 1", 'say "hi"\nagain']
    pairs = [(first, second) for first in texts for second in texts]
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("reference", "prediction"), *pairs])
    assert pairs_in(table.getvalue().encode(), "predictions.csv") == pairs


RECORDS = [{"label": 0, "prediction": 1}, {"label": None, "prediction": 0}, {"label": 1, "prediction": 1}]


@pytest.mark.parametrize(
    "saved",
    [
        {"label": {"7": 0, "3": None, "5": 1}, "prediction": {"7": 1, "5": 1, "3": 0}},
        {"columns": ["label", "prediction"], "index": [7, 3, 5], "data": [[0, 1], [None, 0], [1, 1]]},
        dict(zip("735", RECORDS, strict=True)),
        {"schema": {"fields": [{"name": "label"}], "primaryKey": ["index"]}, "data": RECORDS},
        RECORDS,
        {"label": [0, float("nan"), 1], "prediction": [1, 0, 1]},
    ],
    ids=["columns", "split", "index", "table", "records", "to_dict"],
)
def test_what_pandas_writes(saved):
    assert pairs_in(json.dumps(saved), "predictions.json") == [("0", "1"), ("", "0"), ("1", "1")]


def test_the_first_record_may_lack_a_key():
    assert pairs_in('{"prediction": 1}\n{"label": 0, "prediction": 0}\n', "predictions.jsonl") == [
        ("", "1"),
        ("0", "0"),
    ]


def test_predictions_from_excel_with_an_average_below():
    table = "id;reference;prediction;wer\r\n1;café;cafe;1\r\n2;où;où;0\r\nAverage;;;0,5\r\n"
    assert pairs_in(table.encode("cp1252"), "predictions.csv") == [("café", "cafe"), ("où", "où")]
    assert len(reportgen.load("run").predictions.notices) == 2


@pytest.mark.parametrize("text", ['{"pred": 1}\n\n{"pred": zebra}\n', '{\n"pred":\n[zebra]}'])
def test_broken_json_is_refused_with_its_line(text):
    write_state(history(loss=[2, 1]))
    save("run/predictions.json", text)
    (notice,) = [notice for notice in reportgen.diagnose("run")["notices"] if "JSON" in notice]
    assert "line 3" in notice
    assert "zebra" not in notice


def test_the_output_of_a_regression_has_a_list_of_one_for_each_example():
    saved = {"labels": [4.0, 3.5], "predictions": [[4.1], [3.3]]}
    assert pairs_in(json.dumps(saved), "predictions.json") == [("4.0", "4.1"), ("3.5", "3.3")]


@pytest.mark.parametrize(
    ("text", "encoding"), [("今天天气很好", "gbk"), ("今天天氣很好", "big5"), ("как дела", "cp1251")]
)
def test_predictions_in_another_windows_encoding_get_no_score(text, encoding):
    write_state(history(loss=[2, 1]))
    save("run/predictions.csv", f"reference,prediction\n{text},{text[1:]}\n".encode(encoding))
    report = reportgen.diagnose("run")
    assert report["predictions"] is None
    assert "as UTF-8" in report["notices"][0]
