"""Quoted errors keep their meaning, and lose whatever names a machine or a person."""

import pytest

from reportgen.sources.redaction import publishable


@pytest.mark.parametrize(
    "message",
    [
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "KeyError: 'rewards/chosen'",
        "RuntimeError: expected scalar type float16 but found bfloat16",
        "OSError: [Errno 5] I/O error",
        "RuntimeError: The size of tensor a (512) must match the size of tensor b (768) at non-singleton dimension 1",
    ],
)
def test_an_ordinary_message_stays_whole(message):
    assert publishable(message) == message


@pytest.mark.parametrize(
    ("message", "around"),
    [
        ("FileNotFoundError: '/home/mara/my data/x.json'", ""),
        (r"PermissionError: C:\Users\mara\x.json", ""),
        ("ConnectionError: failed to connect to mara:29500", ""),
        ("HTTPError: 401 for https://mara.example.org/api with hf_maraABCDEF", ""),
        ("RuntimeError: mara has left the job", "*** JOB 7 ON mara CANCELLED"),
        ("OSError: quota of mara exceeded", 'File "/home/mara/train.py", line 1'),
    ],
)
def test_a_name_is_hidden(message, around):
    quoted = publishable(message, around)
    assert "mara" not in quoted and quoted.startswith(message.partition(":")[0])
