"""Tells from a file's name and a quick look inside whether it is a log, an error stream, predictions or results.

Datasets, source code and a model's own files lie in the same folders, and must show none of these signs.
"""

import re
from collections.abc import Collection
from pathlib import Path, PurePath

from reportgen.sources.file_names import RESULTS_SUFFIX, is_events, is_predictions
from reportgen.sources.formats.kinds import head_and_tail_of, kind_of_file, kind_under_any_name

_DATA_SUFFIXES = r"\.(?:jsonl?|csv|tsv|txt|np[yz]|parquet|pkl|pt|xlsx)(?:\.gz)?$"
# In these patterns, `(?<![a-z])` and `(?![a-z])` are the ends of a word. Unlike `\b`, they allow an underscore.
_NAME_OF_OUTPUT = re.compile(
    r"(?<![a-z])(?:results?|metrics|scores|predictions?|preds?|hyps|hypotheses|generations)(?![a-z]).*" + _DATA_SUFFIXES
)
_FOLDER_OF_PREDICTIONS = re.compile(r"predict(?:ions?)?|preds")
_NAME_OF_ERROR_STREAM = re.compile(r"\.(?:err|error|e\d+)(?:\.\d+)?$|stderr|(?<![a-z])err(?:ors?)?\.log$")
_NAME_OF_LOG = re.compile(r"\.(?:log|out|o\d+)(?![a-z])|(?<![a-z])(?:logs?|stdout|output|history)(?![a-z])")
_NAME_OF_PACKED_LOG = re.compile(r"\.(?:log|out|err)(?:\.\d+)?\.(?:gz|bz2|xz|zst|zip)$")

_NAME_OF_OTHER_FILE = re.compile(
    r"^(?:readme|license|requirements|changelog|makefile|dockerfile)"
    r"|^(?:tokenizer|vocab|merges|special_tokens|added_tokens|normalizer)(?![a-z])"
    r"|(?:config|args|arguments|params|settings|\.index|dataset_infos?)\.json$"
    r"|nbest_predictions"  # The example script for question answering writes them beside its predictions.
    r"|\.(?:py[ci]?|sh|bash|bat|ps1|sbatch|slurm|pbs|js|ts|c|cc|cpp|cu|h|rs|go|java|r|jl|lua|patch|diff)$"  # Code.
    r"|\.(?:ya?ml|toml|ini|cfg|conf|lock|jinja|xml|md|rst|tex|html?|css|pdf|docx?)$"  # Settings and documents.
    r"|\.(?:png|jpe?g|gif|svg|webp|bmp|tiff?|wav|flac|mp3|ogg|opus|m4a|mp4|avi)$"  # Media.
    r"|\.(?:safetensors|bin|pth|ckpt|distcp|gguf|onnx|h5|msgpack|model|arrow|so)$"  # Weights and other binary data.
)
_FOLDER_OF_DATA = re.compile(r"data(?:sets?)?|corpus|corpora")

_SCORE_NAME = r"loss|acc|accuracy|wer|cer|f1|f1.score|bleu|rouge.?[12l]|perplexity|ppl|exact_match|auc|mae|rmse"
# Such as `"wer": 0.12,` or `loss=0.53`. In prose, such as `a loss: 3.2 million`, a word follows that has no value.
_STATED_SCORE = re.compile(
    rf"(?<![a-z])(?:{_SCORE_NAME})[\"']?(?: *[:=] *-?\d+\.\d+(?!\d| +[a-z]+(?![a-z]| *[_:=]| \d))| +\d+\.\d{{3}})"
)
# A key or a column's title. A `hypothesis` is left out, because it is an input in natural language inference.
_PREDICTION_TITLE = r"predictions?|preds?|predict|predicted(?:_\w+)?|pred_\w+|y_pred"
_KEY_OF_PREDICTIONS = re.compile(rf'(?<!\\)"(?:{_PREDICTION_TITLE})"\s*:\s*["\[\d-]')
_HEADER_OF_PREDICTIONS = re.compile(rf'(?=.*[,;\t])(?:[\w "]*[,;\t])*"?(?:{_PREDICTION_TITLE})"?(?:[,;\t][\w "]*)*')
_HEADER_OF_RESULTS = re.compile(rf'(?:[\w "/-]*[,;\t])+"?(?:\w+[_/])?(?:{_SCORE_NAME})"?(?:[,;\t][\w "/-]*)*')
_MAX_HEADER_LENGTH = 1000
_ERROR = re.compile(
    r"Traceback \(most recent call last\)|CUDA out of memory|Segmentation fault|oom[-_]kill|slurmstepd: error"
)
_OUR_REPORT = re.compile(r'\[?\s*\{\s*"schema": \d+,\s*"(?:name|runs)"')


def is_other_file(file_name: str) -> bool:
    """Return whether a name shows that a file is something else, such as code, an image or a part of the model."""
    if is_events(file_name):  # Its name ends in that of a host, which may be anything.
        return False
    return file_name.startswith(".") or _NAME_OF_OTHER_FILE.search(file_name.lower()) is not None


def is_named_like_error_stream(file_name: str) -> bool:
    return _NAME_OF_ERROR_STREAM.search(file_name.lower()) is not None


def is_named_like_log(path: PurePath) -> bool:
    """Return whether a file is named like the log of some program. Only its contents show whether that trained."""
    return is_events(path.name) or _NAME_OF_LOG.search(path.name.lower()) is not None


def is_named_like_trainer_output(file_name: str) -> bool:
    """Return whether a file has one of the names under which results and predictions are read."""
    return file_name.endswith(RESULTS_SUFFIX) or is_predictions(file_name)


def has_telling_name(path: PurePath) -> bool:
    """Return whether a file's path within the searched folder is sign enough, whatever the file holds."""
    name = path.name.lower()
    if is_named_like_trainer_output(path.name) or is_named_like_error_stream(path.name):
        return True
    if _FOLDER_OF_PREDICTIONS.fullmatch(path.parent.name.lower()) and re.search(_DATA_SUFFIXES, name):
        return True
    return bool(_NAME_OF_OUTPUT.search(name) or _NAME_OF_PACKED_LOG.search(name))


def may_be_a_dataset(path: PurePath) -> bool:
    """Return whether a file's path within the searched folder suggests a dataset, which can hold any text."""
    is_in_data_folder = any(_FOLDER_OF_DATA.fullmatch(folder.lower()) for folder in path.parent.parts)
    return is_in_data_folder and not is_named_like_log(path)


def has_telling_contents(path: Path, kinds: Collection[str]) -> bool:
    """Return whether a file is a log of one of these kinds, or shows a score, predictions or an error."""
    if path.suffix == ".ipynb":  # Its code can show any of the signs.
        return kind_of_file(path) in kinds
    text = _text_of(path)
    if text.startswith("#!") or _OUR_REPORT.match(text):
        return False
    if kind := kind_under_any_name(path):
        return kind in kinds
    if "\0" in text.rstrip("\0"):
        return False

    text_in_lower_case = text.lower()
    header = text_in_lower_case[:_MAX_HEADER_LENGTH].partition("\n")[0].strip()
    if _HEADER_OF_PREDICTIONS.fullmatch(header) or _HEADER_OF_RESULTS.fullmatch(header):
        return True
    if _KEY_OF_PREDICTIONS.search(text_in_lower_case):
        return True
    if path.suffix in (".json", ".jsonl", ".csv", ".tsv"):
        # Their cells may hold any text, so only a key counts.
        return any(match[0].count('"') == 1 for match in _STATED_SCORE.finditer(text_in_lower_case))
    return bool(_STATED_SCORE.search(text_in_lower_case) or _ERROR.search(text))


def shows_an_error(path: Path) -> bool:
    """Return whether a log or an error stream begins or ends with a traceback, or with a job that was killed."""
    if not is_named_like_log(path) and not is_named_like_error_stream(path.name):
        return False
    return _ERROR.search(_text_of(path)) is not None


def _text_of(path: Path) -> str:
    try:
        return head_and_tail_of(path)
    except OSError:
        return ""
