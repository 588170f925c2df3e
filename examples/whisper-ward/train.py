"""Fine-tunes openai/whisper-tiny on spoken commands for a hospital ward. The speech is synthetic, from espeak-ng.

Usage: python train.py OUTPUT_FOLDER. It needs espeak-ng, sox, torch, transformers, accelerate and jiwer.

Git ignores the predictions that the callback saves, so this folder keeps those of the test set as predictions.jsonl.
"""

import random
import subprocess
import sys

import jiwer
import numpy as np
import torch
import transformers

import reportgen

MODEL = "openai/whisper-tiny"
RATE, SAMPLES = 16_000, 40_960  # A window of 2.56 s, in place of Whisper's 30 s.
SAMPLES_PER_POSITION = 320
NOISE = 0.04  # Its standard deviation, which makes for a loud ward.
VOICES = ["en-us", "en-gb", "en-gb-scotland", "en-029", "en-us+f3", "en-gb-x-rp+m3"]
NEW_VOICES = ["en-us+whisper", "en-gb-x-gbclan+f5"]  # Only the validation and test sets have these.
DRUGS = ["heparin", "insulin", "ketamine", "warfarin", "digoxin", "codeine", "aspirin", "morphine", "ramipril"]
PLACES = ["bed", "bay", "room", "side room"]
NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "twelve", "fifteen", "fifty"]
COMMANDS = ["give {drug} in", "stop {drug} in", "check the drip in", "page a nurse to", "order bloods for", "discharge"]

processor = transformers.WhisperProcessor.from_pretrained(MODEL, language="en", task="transcribe")


def clip(draw, voice):
    text = f"{draw.choice(COMMANDS).format(drug=draw.choice(DRUGS))} {draw.choice(PLACES)} {draw.choice(NUMBERS)}"
    speak = ["espeak-ng", "--stdout", "-v", voice, "-s", str(draw.randint(185, 230)), "-p", str(draw.randint(30, 70))]
    wav = subprocess.run([*speak, text], capture_output=True, check=True).stdout
    resample = ["sox", "-V0", "-R", "-t", "wav", "-", "-r", str(RATE), "-t", "f32", "-"]
    audio = np.frombuffer(subprocess.run(resample, input=wav, capture_output=True, check=True).stdout, np.float32)
    audio = audio + np.random.default_rng(draw.getrandbits(32)).normal(0, NOISE, len(audio))
    features = processor.feature_extractor(audio, sampling_rate=RATE, max_length=SAMPLES).input_features[0]
    return {"features": features, "labels": processor.tokenizer(f" {text}").input_ids[1:], "voice": voice}


def clips(amount, voices, seed):
    draw = random.Random(seed)
    return [clip(draw, voices[number % len(voices)]) for number in range(amount)]


def collate(batch):
    labels = [torch.tensor(one["labels"]) for one in batch]
    return {
        "input_features": torch.tensor(np.array([one["features"] for one in batch])),
        "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
    }


def decoded(tokens):
    tokens = np.where(tokens == -100, processor.tokenizer.pad_token_id, tokens)
    return [text.strip() for text in processor.batch_decode(tokens, skip_special_tokens=True)]


def error_rates(output):
    references, predictions = decoded(output.label_ids), decoded(output.predictions)
    return {"wer": jiwer.wer(references, predictions), "cer": jiwer.cer(references, predictions)}


def short_whisper():
    """The encoder is frozen, and keeps only the positions of our short window."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    encoder, positions = model.model.encoder, SAMPLES // SAMPLES_PER_POSITION
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions].clone())
    model.config.max_source_positions = encoder.max_source_positions = positions
    model.generation_config.language, model.generation_config.task = "en", "transcribe"
    model.freeze_encoder()
    return model


def main(folder):
    train = clips(960, VOICES, seed=1)
    validation, test = clips(160, VOICES + NEW_VOICES, seed=2), clips(400, VOICES + NEW_VOICES, seed=3)
    arguments = transformers.Seq2SeqTrainingArguments(
        folder,
        num_train_epochs=2,
        learning_rate=3e-5,
        warmup_steps=15,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=40,
        logging_steps=2,
        eval_strategy="steps",
        eval_steps=15,
        eval_on_start=True,
        save_steps=15,
        save_total_limit=2,
        load_best_model_at_end=True,
        metric_for_best_model="wer",
        greater_is_better=False,
        predict_with_generate=True,
        generation_max_length=28,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    trainer = transformers.Seq2SeqTrainer(
        short_whisper(),
        arguments,
        data_collator=collate,
        train_dataset=train,
        eval_dataset=validation,
        compute_metrics=error_rates,
    )
    trainer.add_callback(reportgen.ReportCallback(by=["voice"]))
    trainer.train()
    trainer.predict(test)
    trainer.save_model()


if __name__ == "__main__":
    main(sys.argv[1])
