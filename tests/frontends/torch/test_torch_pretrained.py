"""nettensors.torch.from_pretrained: where models come from, and what is refused."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nettensors
import pytest
import torch
import transformers
from nettensors._streaming.directory import Directory
from nettensors._streaming.manifest import Wanted
from nettensors.torch import from_pretrained
from safetensors.torch import load_file, save_file
from small_models import TOKENS, assert_same_logits, save_llama
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from harness import SOURCE
from in_python import PACKAGE_PATH
from models import write_gpt2

forked = pytest.mark.forked
pytestmark = [pytest.mark.usefixtures("user"), pytest.mark.parametrize("back_end", ["auto"])]

OTHER_COMMIT = "ab" * 20


def load(name, **options):
    return from_pretrained(AutoModelForCausalLM, name, **options)


def change_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@forked
@pytest.mark.parametrize("name", ["a b%20c#d?e", "model.bin#2"])
def test_directory_on_a_mount_is_named_literally(name):
    with tempfile.TemporaryDirectory() as mount:
        whole = save_llama(Path(mount, name), max_shard_size=20_000)
        assert_same_logits(load(f"cached://{mount}/{name}"), whole)


@forked
@pytest.mark.parametrize("form", ["zip", "legacy", "shards"])
def test_repository_with_only_pytorch_files_gives_the_same_model(hub, origin, form):
    directory = hub.folder("test/llama")
    whole = save_llama(directory, config={"tie_word_embeddings": True})
    (directory / "model.safetensors").unlink()
    attention = whole.model.layers[0].self_attn
    fused = torch.cat([attention.q_proj.weight, attention.k_proj.weight], dim=1).detach()
    attention.q_proj.weight.data, attention.k_proj.weight.data = fused.chunk(2, dim=1)
    attention.v_proj.weight.data = attention.v_proj.weight.data.T.contiguous().T
    state = whole.state_dict()
    if form == "shards":
        places = {name: f"part{i % 2}.bin" for i, name in enumerate(state)}
        (directory / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
        for shard in set(places.values()):
            torch.save({k: v for k, v in state.items() if places[k] == shard}, directory / shard)
    else:
        path = directory / "pytorch_model.bin"
        torch.save(state, path, _use_new_zipfile_serialization=form == "zip")
    torch.load = None  # nothing is unpickled
    for name in ("test/llama", origin.url(directory), directory):
        model = load(name)
        assert model.lm_head.weight is model.model.embed_tokens.weight
        assert_same_logits(model, whole)
    model.save_pretrained("saved")
    saved = load_file("saved/model.safetensors")
    assert all(torch.equal(saved[name], state[name]) for name in state.keys() - {"lm_head.weight"})


@forked
@pytest.mark.parametrize("shard_bytes", [10**9, 20_000])
def test_every_kind_of_name_gives_the_same_model(hub, origin, shard_bytes):
    directory = hub.folder("test/llama")
    whole = save_llama(directory, max_shard_size=shard_bytes)
    (weights,) = [*directory.glob("*.index.json")] or directory.glob("*.safetensors")
    for name in (
        "test/llama",
        "hf://test/llama@main",
        f"hf://test/llama/{weights.name}",
        f"{hub.url}/test/llama",
        origin.url(directory),
        f"{origin.url(directory)}/?token=secret",
        origin.url(weights),
        directory,
        os.path.relpath(directory),
        directory.as_uri(),
    ):
        model = load(name)
        assert_same_logits(model, whole)
        assert model.generation_config.repetition_penalty == 1.7
        assert "secret" not in model.name_or_path
        assert tempfile.gettempdir() + "/nettensors-" not in model.config.name_or_path
    assert load("test/llama").name_or_path == "test/llama"


@forked
def test_tokenizers_and_configs_come_the_same_way_and_only_for_who_needs_them(hub, site, origin):
    directory = write_gpt2(hub.folder("test/gpt2"))
    (directory / "predictions.txt").write_text("many")
    (directory / "chat_template.jinja").write_text("chat")
    (directory / "additional_chat_templates").mkdir()
    (directory / "additional_chat_templates/tool_use.jinja").write_text("tools")
    expected = AutoTokenizer.from_pretrained(directory)("to the end")
    load(origin.url(directory))
    assert "tokenizer.json" not in origin.command("log")
    for name in ("test/gpt2", origin.url(directory)):
        for kind in (AutoTokenizer, transformers.GPT2Tokenizer):
            tokenizer = from_pretrained(kind, name)
            assert (tokenizer("to the end"), tokenizer.name_or_path) == (expected, name)
            assert tokenizer.chat_template == {"default": "chat", "tool_use": "tools"}
        for kind in (AutoConfig, transformers.GPT2Config):
            assert from_pretrained(kind, name, n_head=2).n_head == 2
    assert "predictions" not in hub.log()
    tokenizer.save_pretrained(site / "saved")
    assert AutoTokenizer.from_pretrained(site / "saved")("to the end") == expected


def test_every_vocabulary_file_of_transformers_is_wanted_for_a_tokenizer():
    sources = Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")
    tables = re.findall(
        r"^VOCAB_FILES_NAMES = {.*?}", "".join(map(Path.read_text, sources)), re.M | re.S
    )
    names = set(re.findall(r': "([\w.-]+)"', "".join(tables)))
    assert len(names) > 20
    assert [name for name in names if not Wanted(vocabularies=True).is_small_file(name)] == []


@forked
def test_options_mean_what_they_do_in_transformers(hub, origin):
    old = hub.folder("test/llama", OTHER_COMMIT)
    first = save_llama(old, seed=1)
    directory = hub.folder("test/llama")
    save_llama(directory, seed=2)
    (directory.parent / "refs/v1").write_text(OTHER_COMMIT)
    for revision in ("v1", OTHER_COMMIT):
        assert_same_logits(load("test/llama", revision=revision), first)
    with pytest.raises(ValueError, match="revision"):
        load(origin.url(directory), revision="v1")

    save_llama(directory / "inner", seed=3)
    save_llama(directory / "inner", seed=4, variant="ema", max_shard_size=20_000)
    for options in (
        {"subfolder": "inner"},
        {"subfolder": "inner", "variant": "ema"},
        {"dtype": torch.bfloat16, "attn_implementation": "eager", "device_map": "cpu"},
        {"num_hidden_layers": 1},
    ):
        expected = AutoModelForCausalLM.from_pretrained(directory, **options)
        for name in ("test/llama", origin.url(directory)):
            assert_same_logits(load(name, **options), expected)
    _, report = load("test/llama", output_loading_info=True, num_hidden_layers=1)
    assert "model.layers.1.mlp.up_proj.weight" in report["unexpected_keys"]


@forked
def test_token_serves_its_own_call_alone(hub):
    whole = save_llama(hub.folder("test/llama"))
    (hub.root / "models/test/llama/private").touch()
    model = load("test/llama", token="hf_TheRightToken")
    with pytest.raises(PermissionError):
        load("test/llama")
    hub.set("epoch=2")  # which has every signed URL asked for again
    assert_same_logits(model, whole)

    os.environ["HF_TOKEN"] = "hf_TheRightToken"
    with pytest.raises(PermissionError):
        load("test/llama", token=False)


@forked
def test_model_that_has_run_loads_again_with_no_network(hub):
    whole = save_llama(hub.folder("test/llama"), max_shard_size=20_000)
    with pytest.raises(nettensors.OfflineError):
        load("test/llama", local_files_only=True)
    load("test/llama")(TOKENS)
    save_llama(hub.folder("test/llama", OTHER_COMMIT), seed=2)
    assert_same_logits(load("test/llama", local_files_only=True), whole)


@forked
def test_files_are_of_one_version_though_another_is_published_meanwhile(hub, site, origin):
    directory = hub.folder("test/llama")
    whole = save_llama(directory)
    shutil.copytree(directory, site / "plain")
    open_weights = Directory.open

    def publish_then_open(self, name):
        for place in (hub.folder("test/llama", OTHER_COMMIT), site / "plain"):
            save_llama(place, seed=2, config={"rms_norm_eps": len(self.name) / 100})
        return open_weights(self, name)

    Directory.open = publish_then_open
    assert_same_logits(load("test/llama"), whole)
    with pytest.raises(nettensors.ChangedError, match=r"config\.json"):
        load(origin.url(site / "plain"))


@forked
def test_remote_code_runs_only_when_it_is_trusted(site, origin):
    whole = save_llama(site)
    (site / "marker.py").write_text("import pathlib\npathlib.Path('ran').touch()\nNAME = 'own'\n")
    (site / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "from .marker import NAME\n"
        "class Config(LlamaConfig):\n    model_type = NAME\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    change_json(site / "config.json", model_type="own", auto_map=classes)
    transformers.dynamic_module_utils.HF_MODULES_CACHE = os.path.abspath("modules")
    with pytest.raises(ValueError, match="trust_remote_code"):
        load(origin.base)
    assert not Path("ran").exists()
    model = load(origin.base, trust_remote_code=True)
    assert (type(model).__name__, Path("ran").exists()) == ("Model", True)
    assert_same_logits(model, whole)


@forked
def test_config_saved_by_a_windows_editor_is_read(site):
    save_llama(site)
    for path in site.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load(site).generation_config.repetition_penalty == 1.7


@forked
def test_missing_tensor_is_an_error_but_a_new_head_is_not(site):
    save_llama(site)
    classifier = from_pretrained(transformers.AutoModelForSequenceClassification, site)
    assert classifier(TOKENS).logits.isfinite().all()

    tensors = {name: each.clone() for name, each in load_file(site / "model.safetensors").items()}
    for name, kind in (
        ("lm_head.weight", AutoModelForCausalLM),
        ("model.layers.1.mlp.up_proj.weight", transformers.AutoModelForSequenceClassification),
    ):
        del tensors[name]
        save_file(tensors, site / "model.safetensors", {"format": "pt"})
        with pytest.raises(KeyError, match=f"has no tensor for '{name}'"):
            from_pretrained(kind, site)
    assert load(site, strict=False)(TOKENS).logits.isfinite().all()


@forked
def test_what_cannot_be_run_is_named_and_leaves_nothing(hub, site, origin):
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=".")
    with pytest.raises(FileNotFoundError, match=r"no model at http.*config\.json"):
        load(f"{origin.base}/absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        load("./absent")

    directory = hub.folder("test/llama")
    save_llama(directory, max_shard_size=20_000)
    shard = min(directory.glob("*.safetensors"))
    shard.rename(site / "aside")
    for name in ("test/llama", origin.url(directory)):
        with pytest.raises(FileNotFoundError, match=shard.name):
            load(name)
    (site / "aside").rename(shard)

    with pytest.raises(NotImplementedError, match="gguf_file"):
        load(directory, gguf_file="model.gguf")
    with pytest.raises(ValueError, match="one device"):
        load(directory, device_map={"model": "cpu", "lm_head": "cuda:1"})
    for method in ("gptq", "from_the_future"):  # transformers would ignore the second
        change_json(directory / "config.json", quantization_config={"quant_method": method})
        with pytest.raises(NotImplementedError, match=f"quantised with {method}"):
            load(directory)

    save_llama(site / "keras")
    (site / "keras/model.safetensors").rename(site / "keras/tf_model.h5")
    with pytest.raises(OSError, match=r"(?s)model\.safetensors.*/keras.*Only weights in safet"):
        load(site / "keras")

    sys.modules["transformers"].__version__ = "4.57.0"
    with pytest.raises(ImportError, match=r"transformers 5.*4\.57\.0"):
        load(directory)
    assert [name for name in os.listdir(tempfile.tempdir) if "nettensors" in name] == []


def test_example_chats(hub, user):
    directory = write_gpt2(hub.folder("test/gpt2"))
    (directory / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    tokenizer = AutoTokenizer.from_pretrained(directory)
    prompt = tokenizer("to the", return_tensors="pt")
    tokens = AutoModelForCausalLM.from_pretrained(directory).generate(**prompt, max_new_tokens=5)
    reply = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :])

    example = [sys.executable, SOURCE / "examples/chat.py", "test/gpt2", "--tokens=5"]
    output = user(*example, input=b"to the\n", PYTHONPATH=str(PACKAGE_PATH))
    assert reply in output.decode()
