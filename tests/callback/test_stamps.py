"""Stamps of tiny random models in memory, against the files that transformers and peft save."""

import copy
import hashlib

import pytest
from support import missing

import reportgen
from reportgen.sources.weights.model import inspect_folder
from reportgen.sources.weights.stamp_check import are_same_adapter, continues, read_folder, sort_stamps
from reportgen.sources.weights.stamps import compare_stamps

try:
    import peft
    import torch
    import transformers

    from reportgen.callback.fingerprints import stamp_of_weights
except ImportError:
    missing("torch, transformers and peft")

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = SMALL | {"vocab_size": 50}
PAIRED = {"encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
PAIRED |= {"d_model": 16, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "vocab_size": 50, "pad_token_id": 0}
PAIRED |= {"bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
MODELS = {
    "bert": ("BertForSequenceClassification", TEXT),
    "masked": ("BertForMaskedLM", TEXT),
    "llama": ("LlamaForCausalLM", TEXT | {"tie_word_embeddings": True}),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 50}),
    "t5": ("T5ForConditionalGeneration", {"d_model": 16, "d_ff": 24, "num_layers": 1, "vocab_size": 50}),
    "whisper": ("WhisperForConditionalGeneration", PAIRED | {"begin_suppress_tokens": None}),
    "marian": ("MarianMTModel", PAIRED),
    "wav2vec2": ("Wav2Vec2ForCTC", SMALL | {"conv_dim": [8] * 7}),
    "vit": ("ViTForImageClassification", SMALL | {"image_size": 16, "patch_size": 8}),
    "resnet": ("ResNetForImageClassification", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "mixtral": ("MixtralForCausalLM", TEXT | {"num_key_value_heads": 2, "num_local_experts": 2}),
}


def make(kind="bert"):
    torch.manual_seed(0)
    name, settings = MODELS[kind]
    model_class = getattr(transformers, name)
    return model_class(model_class.config_class(**settings))


def update(model, size=1e-3):
    """Move every trainable value, as a step of Adam does."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += size * torch.randn_like(parameter)
    return model


def with_lora(model, **settings):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(**{"r": 2, "target_modules": "all-linear"} | settings))


def save(model, folder, **settings):
    model.save_pretrained(folder, **settings)
    return folder


def answer(folder, stamp):
    has, lacks = sort_stamps(inspect_folder(folder, None), [stamp])
    return "yes" if has else "no" if lacks else "cannot tell"


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "mixtral"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_saved_weights_have_their_stamp_and_lack_an_earlier_one(kind, dtype, tmp_path):
    model = make(kind)
    earlier = stamp_of_weights(model)
    stamp = stamp_of_weights(update(model))
    save(model.to(getattr(torch, dtype)), tmp_path, max_shard_size="20KB")
    assert (answer(tmp_path, stamp), answer(tmp_path, earlier)) == ("yes", "no")
    assert compare_stamps(stamp, stamp_of_weights(model)) == "same"
    assert compare_stamps(earlier, stamp_of_weights(model)) == "different"


def test_experts_that_are_split_on_saving_are_not_denied(tmp_path):
    model = make("mixtral")
    earlier = stamp_of_weights(model)
    stamp = stamp_of_weights(update(model))
    save(model, tmp_path)
    assert answer(tmp_path, stamp) != "no"
    assert answer(tmp_path, earlier) != "yes"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_matrix_that_is_transposed_on_saving_is_not_denied(dtype, tmp_path):
    model = update(make())
    stamp = stamp_of_weights(model)
    model.bert.pooler.dense.weight.data = model.bert.pooler.dense.weight.data.T.contiguous()
    assert answer(save(model.to(getattr(torch, dtype)), tmp_path), stamp) == "cannot tell"


@pytest.mark.parametrize(
    "casts", [("float16", "bfloat16"), ("bfloat16", "float32"), ("float16", "bfloat16", "float32")]
)
def test_weights_that_were_cast_several_times_are_not_denied(casts, tmp_path):
    model = update(make())
    stamp = stamp_of_weights(model)
    for dtype in casts:
        model.to(getattr(torch, dtype))
    assert answer(save(model, tmp_path), stamp) != "no"


def test_weights_that_round_to_the_same_file_are_not_confirmed(tmp_path):
    model = update(make()).bfloat16().float()
    stamps = []
    for _ in range(2):
        model.classifier.bias.data *= 1 + 1e-6
        stamps.append(stamp_of_weights(model))
    assert answer(save(model, tmp_path), stamps[0]) != "yes"
    assert sort_stamps(inspect_folder(save(model.bfloat16(), tmp_path), None), stamps) == ((), ())


def test_a_tiny_update_of_the_head_alone_changes_the_stamp(tmp_path):
    model = make()
    before = stamp_of_weights(model)
    model.bert.requires_grad_(False)
    assert stamp_of_weights(model) == before
    save(update(model, 1e-8), tmp_path)
    assert (answer(tmp_path, stamp_of_weights(model)), answer(tmp_path, before)) == ("yes", "no")


def test_a_stamp_changes_no_random_state_and_ignores_compiling():
    model = make()
    state = torch.get_rng_state()
    stamp = stamp_of_weights(model)
    assert torch.equal(state, torch.get_rng_state())
    assert stamp_of_weights(torch.compile(model, backend="eager")) == stamp == stamp_of_weights(copy.deepcopy(model))


def test_weights_that_are_not_in_this_process_have_no_stamp():
    sharded = make()
    sharded.classifier.weight.ds_id = 0  # As ZeRO-3 marks it.
    assert stamp_of_weights(sharded) is None
    assert stamp_of_weights(make().to("meta")) is None
    assert stamp_of_weights(None) is None


def test_pickles_and_pointers_cannot_tell(tmp_path):
    model = make()
    stamp = stamp_of_weights(model)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert answer(tmp_path, stamp) == "cannot tell"
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256().hexdigest()}\nsize 9000\n"
    (tmp_path / "model.safetensors").write_text(pointer)
    assert answer(tmp_path, stamp) == "cannot tell"


def test_the_trainers_saves_have_the_recorded_stamps(tmp_path):
    data = [{"input_ids": [number, 3, 4], "labels": number % 2} for number in range(16)]
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=4, eval_strategy="steps", eval_steps=2, save_steps=2, report_to="none", use_cpu=True
    )
    trainer = transformers.Trainer(make(), arguments, train_dataset=data, eval_dataset=data)
    trainer.add_callback(reportgen.ReportCallback())
    trainer.train()
    trainer.save_model()

    run = reportgen.load(tmp_path)
    first, last = (evaluation.weights for evaluation in run.setup.provenance.evaluations)
    assert run.saved_weights.has_stamps == (last,)
    assert first in run.saved_weights.lacks_stamps
    assert answer(tmp_path / "checkpoint-2", first) == "yes"


# Adapters


@pytest.mark.parametrize(
    ("kind", "settings", "saves_embeddings"),
    [
        ("llama", {}, False),
        ("llama", {}, True),
        ("llama", {"use_dora": True}, False),
        ("llama", {"modules_to_save": ["lm_head"]}, False),
        ("bert", {"task_type": "SEQ_CLS", "target_modules": ["query"]}, False),
    ],
)
def test_an_adapter_has_its_stamp(kind, settings, saves_embeddings, tmp_path):
    model = with_lora(make(kind), **settings)
    earlier = stamp_of_weights(update(model))
    stamp = stamp_of_weights(update(model))
    save(model, tmp_path, save_embedding_layers=saves_embeddings)
    assert (answer(tmp_path, stamp), answer(tmp_path, earlier)) == ("yes", "no")


def test_an_adapter_that_transformers_added_has_its_stamp(tmp_path):
    model = make("llama")
    model.add_adapter(peft.LoraConfig(r=2))
    stamp = stamp_of_weights(update(model))
    assert answer(save(model, tmp_path), stamp) == "yes"


def test_a_merged_or_disabled_adapter_cannot_tell(tmp_path):
    model = update(with_lora(make("llama")))
    stamp = stamp_of_weights(model)
    save(model, tmp_path / "adapter")
    with model.disable_adapter():
        assert answer(tmp_path / "adapter", stamp_of_weights(model)) == "cannot tell"
    merged = model.merge_and_unload()
    save(merged, tmp_path / "merged")
    assert answer(tmp_path / "merged", stamp) == "cannot tell"
    assert answer(tmp_path / "merged", stamp_of_weights(merged)) == "yes"
    assert answer(tmp_path / "adapter", stamp_of_weights(merged)) == "cannot tell"


# The earlier stage


def test_a_model_is_the_start_of_what_loads_it(tmp_path):
    model = make("masked")
    base = stamp_of_weights(model)
    save(update(model), tmp_path)
    loaded = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path)
    new_head = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert continues(read_folder(tmp_path), stamp_of_weights(loaded))
    assert continues(read_folder(tmp_path), stamp_of_weights(copy.deepcopy(loaded).bfloat16()))
    assert continues(read_folder(tmp_path), stamp_of_weights(with_lora(loaded)))
    assert continues(read_folder(tmp_path), stamp_of_weights(new_head), base)
    assert not continues(read_folder(tmp_path), base, base)


def test_weights_that_a_training_did_not_change_prove_nothing(tmp_path):
    model = make()
    base = stamp_of_weights(model)
    assert not continues(read_folder(save(model, tmp_path)), base, base)
    model.bert.requires_grad_(False)
    save(update(model), tmp_path)
    assert not continues(read_folder(tmp_path), base, base)
    assert not continues(read_folder(tmp_path), base)


def test_an_adapter_is_the_start_of_its_further_training_but_not_of_a_new_one(tmp_path):
    fresh = stamp_of_weights(with_lora(make("llama")))
    untrained = save(with_lora(make("llama")), tmp_path / "untrained")
    first = save(update(with_lora(make("llama"))), tmp_path / "first")
    assert not continues(read_folder(first), fresh, fresh)
    assert not continues(read_folder(untrained), fresh)
    assert not are_same_adapter(read_folder(untrained), read_folder(untrained))

    model = peft.PeftModel.from_pretrained(make("llama"), first, is_trainable=True)
    model.load_adapter(first, "ref")  # TRL keeps such a copy.
    assert continues(read_folder(first), stamp_of_weights(model), fresh)
    second = save(update(model), tmp_path / "second")
    assert answer(second, stamp_of_weights(model)) == "yes"
    assert are_same_adapter(read_folder(second / "ref"), read_folder(first))
    assert not are_same_adapter(read_folder(second / "ref"), read_folder(second))
