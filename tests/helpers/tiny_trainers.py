"""Real Trainers with tiny random models, set up as in the tutorials of transformers. Nothing is downloaded."""

import json
from dataclasses import dataclass
from pathlib import Path

import datasets
import jiwer
import numpy as np
import torch
import transformers

import reportgen

SENTENCES = ["hello all", "look", "all is well", "hello", "sell a shell", "a hall", "well well", "so is he", "oh hello"]
CLASSES = ["cat", "dog", "owl"]
if hasattr(transformers.TrainingArguments, "train_sampling_strategy"):
    GROUP_BY_LENGTH = {"train_sampling_strategy": "group_by_length"}
else:
    GROUP_BY_LENGTH = {"group_by_length": True}

_USUAL = {
    "max_steps": 4,
    "eval_strategy": "steps",
    "eval_steps": 2,
    "save_steps": 2,
    "learning_rate": 5e-3,
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 2,
    "use_cpu": True,
    "report_to": [],
    "disable_tqdm": True,
}
_LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def saved_rows(prefix):
    return [json.loads(line) for line in Path(f"model/_predictions/{prefix}.jsonl").read_text().splitlines()]


def _arguments(settings, kind=transformers.TrainingArguments):
    return kind(str(Path("model").resolve()), **_USUAL | settings)


def _with_callback(trainer, callback):
    trainer.add_callback(callback or reportgen.ReportCallback())
    return trainer


def _pad(rows, value):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)


# A classifier


def _pad_texts(examples):
    batch = {"input_ids": _pad([example["input_ids"] for example in examples], 0)}
    if "labels" in examples[0]:
        batch["labels"] = torch.tensor([example["labels"] for example in examples])
    return batch


def _accuracy(result):
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}


def texts(count=23):
    """Return examples of several lengths. The speaker tells an example's place and its class."""
    rng = np.random.default_rng(count)
    examples = []
    for index, label in enumerate(rng.integers(3, size=count).tolist()):
        ids = [label + 1, *rng.integers(1, 20, size=rng.integers(1, 9)).tolist()]
        examples.append({"input_ids": ids, "labels": label, "speaker": f"{index} {CLASSES[label]}"})
    return examples


def classifier(callback=None, data=None, **settings):
    transformers.set_seed(0)
    config = transformers.BertConfig(vocab_size=20, id2label=dict(enumerate(CLASSES)), initializer_range=0.5, **_LAYERS)
    data = texts() if data is None else data
    trainer = transformers.Trainer(
        model=transformers.BertForSequenceClassification(config),
        args=_arguments(settings),
        train_dataset=data,
        eval_dataset=data,
        data_collator=_pad_texts,
        compute_metrics=_accuracy,
    )
    return _with_callback(trainer, callback)


# Speech models


@dataclass
class SpeechCollator:
    processor: object
    input_name: str

    def __call__(self, examples):
        inputs = _pad([example[self.input_name] for example in examples], 0)
        return {self.input_name: inputs, "labels": _pad([example["labels"] for example in examples], -100)}


def _clips(input_name, inputs, tokenizer):
    labels = [tokenizer(sentence).input_ids for sentence in SENTENCES]
    return datasets.Dataset.from_dict({input_name: inputs, "labels": labels, "speaker": SENTENCES})


def whisper_tokenizer():
    letters = ["Ġ", *"abcdefghijklmnopqrstuvwxyz", "<|endoftext|>"]
    folder = Path("vocabulary")
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.WhisperTokenizer.from_pretrained(folder, pad_token="<|endoftext|>")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|startoftranscript|>", "<|notimestamps|>"]})
    tokenizer.set_prefix_tokens()
    return tokenizer


def whisper(callback=None, tokenizer=None, **settings):
    transformers.set_seed(0)
    tokenizer = tokenizer or whisper_tokenizer()
    extractor = transformers.WhisperFeatureExtractor(feature_size=4)
    end, start = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|startoftranscript|>"])
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer), num_mel_bins=4, d_model=16, encoder_layers=1, decoder_layers=1, init_std=0.5,
        encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=16, decoder_ffn_dim=16,
        max_source_positions=4, max_target_positions=24, begin_suppress_tokens=None,
        pad_token_id=end, bos_token_id=end, eos_token_id=end, decoder_start_token_id=start,
    )  # fmt: skip

    def word_error_rate(result):
        result.label_ids[result.label_ids == -100] = end
        predictions = np.where(result.predictions == -100, end, result.predictions)
        references = tokenizer.batch_decode(result.label_ids, skip_special_tokens=True)
        hypotheses = tokenizer.batch_decode(predictions, skip_special_tokens=True)
        return {"wer": 100 * jiwer.wer(references, hypotheses), "cer": 100 * jiwer.cer(references, hypotheses)}

    data = _clips("input_features", torch.randn(len(SENTENCES), 4, 8).tolist(), tokenizer)
    generation = {"predict_with_generate": True, "generation_max_length": 12}
    trainer = transformers.Seq2SeqTrainer(
        model=transformers.WhisperForConditionalGeneration(config),
        args=_arguments(generation | settings, transformers.Seq2SeqTrainingArguments),
        train_dataset=data,
        eval_dataset=data,
        data_collator=SpeechCollator(transformers.WhisperProcessor(extractor, tokenizer), "input_features"),
        processing_class=extractor,
        compute_metrics=word_error_rate,
    )
    return _with_callback(trainer, callback)


def wav2vec2(callback=None, **settings):
    """Return a Trainer whose model says "hello" to every clip. As in the tutorial, id 0 is a letter."""
    transformers.set_seed(0)
    letters = [*"aehiklosw|", "[UNK]", "[PAD]"]
    Path("vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json", unk_token="[UNK]", pad_token="[PAD]")
    extractor = transformers.Wav2Vec2FeatureExtractor()
    config = transformers.Wav2Vec2Config(
        vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, conv_dim=[8], conv_stride=[4], conv_kernel=[4],
        num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, mask_time_prob=0, **_LAYERS,
    )  # fmt: skip
    model = transformers.Wav2Vec2ForCTC(config)

    def say_hello(_module, _inputs, logits):
        frames = [*"hhell", "[PAD]", *"lo"]
        frames += ["[PAD]"] * (logits.shape[1] - len(frames))
        return logits + 20 * torch.eye(len(tokenizer))[tokenizer.convert_tokens_to_ids(frames)]

    def word_error_rate(result):
        result.label_ids[result.label_ids == -100] = tokenizer.pad_token_id
        references = tokenizer.batch_decode(result.label_ids, group_tokens=False)
        return {"wer": jiwer.wer(references, ["hello"] * len(references))}

    model.lm_head.register_forward_hook(say_hello)
    data = _clips("input_values", [torch.randn(80 + 8 * index).tolist() for index in range(len(SENTENCES))], tokenizer)
    trainer = transformers.Trainer(
        model=model,
        args=_arguments(settings),
        train_dataset=data,
        eval_dataset=data,
        data_collator=SpeechCollator(transformers.Wav2Vec2Processor(extractor, tokenizer), "input_values"),
        processing_class=extractor,
        compute_metrics=word_error_rate,
    )
    return _with_callback(trainer, callback)
