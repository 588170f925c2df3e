"""Tables and predictions as spreadsheets, pandas and hand-made scripts save them."""

import pytest
from other_logs import save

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
    with pytest.raises(InputError, match="save it as UTF-8"):
        points("step,loss,。\n1,2,3\n".encode("cp932"))
