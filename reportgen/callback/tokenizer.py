"""Finds the tokenizer of a speech model. It downloads nothing, and runs no code from the model's repository."""

from pathlib import Path
from typing import Any

import transformers

from reportgen.callback.decoding import Task, unwrap_model

_TOKENIZER_CONFIG = "tokenizer_config.json"


def find_tokenizer(trainer: Any, task: Task, given: Any) -> Any:
    """Return the tokenizer, or None. `given` is the tokenizer or processor that the user gave to the callback."""
    # The tutorials give the Trainer only a feature extractor, and their collator holds the processor.
    held_by_collator = getattr(trainer.data_collator, "__dict__", {}).values()
    for holder in (given, trainer.processing_class, *held_by_collator):
        tokenizer = holder if _is_tokenizer(holder) else getattr(holder, "tokenizer", None)
        if _is_tokenizer(tokenizer):
            return tokenizer
    if task == "ctc":  # A CTC model often gets a new vocabulary, which its base model's files do not have.
        return None
    return _load_saved_tokenizer(unwrap_model(trainer.model).config)


def _is_tokenizer(candidate: object) -> bool:
    return isinstance(candidate, transformers.PreTrainedTokenizerBase)


def _load_saved_tokenizer(config: Any) -> Any:
    """Return the tokenizer that was saved with the base model, if the vocabulary still has the same size."""
    try:
        folder = _find_local_folder(config)
        if folder is None:
            return None
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    except Exception:  # Its files are incomplete, or it needs remote code or another library.
        return None
    return tokenizer if len(tokenizer) == getattr(config, "vocab_size", None) else None


def _find_local_folder(config: Any) -> Path | None:
    """Return the folder with the base model's tokenizer, which may be in huggingface_hub's cache."""
    import huggingface_hub

    name = config.name_or_path
    if not name:
        return None
    if Path(name, _TOKENIZER_CONFIG).is_file():
        return Path(name)
    revision = getattr(config, "_commit_hash", None)
    cached = huggingface_hub.try_to_load_from_cache(name, _TOKENIZER_CONFIG, revision=revision)
    return Path(cached).parent if isinstance(cached, str) else None
