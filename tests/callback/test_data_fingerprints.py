"""Fingerprints of lists, torch datasets and Arrow datasets, and what two of them prove."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from support import missing

from reportgen.sources.data_fingerprint import compare_data

try:
    import datasets
    import tokenizers
    import torch
    import transformers

    from reportgen.callback.fingerprints import fingerprint_of_data
except ImportError:
    missing("torch, transformers and datasets")

pytestmark = pytest.mark.filterwarnings("ignore")


def examples(seed=0, count=200, offset=0, with_text=False, length=30):
    """Return balanced examples. Another offset stands for another tokenizer."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        words = [generator.randrange(1, 900) for _ in range(30)]
        row = {"input_ids": [word + offset for word in words][:length], "labels": number % 2}
        if with_text:
            row["text"] = " ".join(f"Word{word}" for word in words)
        rows.append(row)
    return rows


def fingerprint(data, kind="bert"):
    return fingerprint_of_data(data, model=SimpleNamespace(config=SimpleNamespace(model_type=kind, vocab_size=999)))


def compare(first, second, second_kind="bert"):
    return compare_data(fingerprint(first), fingerprint(second, second_kind))


class Lazy(torch.utils.data.Dataset):
    def __init__(self, read, count=200):
        self.read = read
        self.count = count
        self.reads = 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        return self.read(index)


def test_equal_examples_have_one_fingerprint_in_any_container_and_version():
    rows = examples()
    arrow = datasets.Dataset.from_list(rows)
    tensors = Lazy(lambda index: {key: torch.tensor(value) for key, value in rows[index].items()})
    selected = datasets.Dataset.from_list(examples(1) + rows).select(range(200, 400))
    copies = [rows, arrow, arrow.with_format("torch"), arrow.rename_column("labels", "label"), tensors, selected]
    # Records keep their fingerprints, so this text must never change.
    expected = "size:200,sample:734c8fed13df,rows:bfcdf992fcb3,classes:a6b0307d9e18,tokens:d9b1a4122af5,unit:example"
    assert {fingerprint_of_data(data) for data in copies} == {expected}


def test_a_shuffled_copy_is_the_same_data():
    arrow = datasets.Dataset.from_list(examples())
    assert compare(arrow, arrow.shuffle(seed=1)) == "same"


def test_other_examples_of_equal_size_are_different():
    one_changed = examples()
    one_changed[5] = examples(1)[5]
    assert compare(examples(), examples(1)) == "different"
    assert compare(examples(), one_changed) == "different"


def test_token_ids_prove_nothing_across_tokenizers_or_lengths():
    assert compare(examples(), examples(offset=7), "roberta") == "unknown"
    assert compare(examples(), examples(length=20)) == "unknown"
    assert compare_data(fingerprint_of_data(examples()), fingerprint_of_data(examples(offset=7))) == "unknown"


def test_raw_text_decides_across_tokenizers():
    rows = examples(with_text=True)
    lower_case = [row | {"text": row["text"].lower() + "."} for row in examples(offset=7, with_text=True)]
    assert compare(rows, examples(offset=7, with_text=True), "roberta") == "same"
    assert compare(rows, examples(1, offset=7, with_text=True), "roberta") == "different"
    assert compare(rows, lower_case, "roberta") == "unknown"


def test_text_in_a_chat_template_proves_nothing():
    def chats(template, offset):
        return [row | {"text": template.format(row["text"])} for row in examples(offset=offset, with_text=True)]

    assert compare(chats("<|user|>{}", 0), chats("[INST]{}", 7), "mistral") == "unknown"


def test_the_sizes_of_classes_count_but_not_their_ids():
    rows = examples()
    rows[0]["labels"] = 1
    swapped = [row | {"labels": 1 - row["labels"]} for row in rows]
    assert compare(rows, examples(offset=7), "roberta") == "different"
    assert compare(rows, swapped) == "unknown"


def test_sizes_differ_without_proof_if_a_tokenizer_cut_the_rows():
    def blocks(count):
        return [{"input_ids": row["input_ids"]} for row in examples(count=count)]

    assert compare(blocks(200), blocks(190), "gpt2") == "unknown"
    assert compare(blocks(200), blocks(190)) == "different"
    assert compare(examples(), examples(count=190), "roberta") == "different"


def speech(audio_seed, text_seed):
    audio = np.random.default_rng(audio_seed).normal(size=(40, 8, 20)).astype("float32")
    texts = examples(text_seed, count=40, with_text=True)
    return [
        {"input_features": features, "labels": row["input_ids"], "text": row["text"]}
        for features, row in zip(audio, texts, strict=True)
    ]


def test_speech_is_the_same_only_with_the_same_audio():
    assert compare(speech(0, 0), datasets.Dataset.from_list(speech(0, 0))) == "same"
    assert compare(speech(0, 0), speech(1, 0)) == "unknown"
    assert compare(speech(0, 0), speech(1, 1)) == "different"


def test_few_items_are_decoded():
    images = Lazy(lambda index: (np.full((3, 64, 64), index, "float32"), index % 5), count=10_000)
    assert fingerprint(images)
    assert images.reads < 20


def test_stored_images_are_not_decoded():
    def images(content):
        stored = {"image": [{"bytes": content, "path": None}] * 3, "label": [0, 1, 0]}
        return datasets.Dataset.from_dict(stored).cast_column("image", datasets.Image())

    assert compare(images(b"no image"), images(b"no image")) == "same"
    assert compare(images(b"no image"), images(b"another")) == "unknown"


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1).item()])
def test_random_items_have_no_fingerprint_and_leave_the_state(draw):
    def seed():
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)

    seed()
    expected = draw()
    seed()
    assert fingerprint(Lazy(lambda index: {"flipped": draw() < 1e-9})) is None
    assert draw() == expected


def test_a_generator_of_the_dataset_is_not_advanced():
    data = Lazy(lambda index: {"noise": data.generator.random()})
    data.generator = random.Random(0)
    assert fingerprint(data) is None
    assert data.generator.random() == random.Random(0).random()


def test_streams_and_unreadable_data_have_no_fingerprint():
    stream = iter(examples())
    arrow_stream = datasets.Dataset.from_list(examples()).to_iterable_dataset()
    for data in (stream, arrow_stream, [], None, Lazy(lambda index: 1 / 0)):
        assert fingerprint(data) is None
    assert next(stream) == examples()[0]


def test_the_vocabulary_tells_whether_token_ids_compare():
    def tokenizer(letter):
        vocabulary = {f"{letter}{number}": number for number in range(999)}
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, f"{letter}0"))
        )

    first = fingerprint_of_data(examples(), tokenizer("a"))
    assert compare_data(first, fingerprint_of_data(examples(1), tokenizer("a"))) == "different"
    assert compare_data(first, fingerprint_of_data(examples(1), tokenizer("b"))) == "unknown"
