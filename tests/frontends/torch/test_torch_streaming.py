"""nettensors.torch.stream: models larger than the limits, against the same ones loaded whole."""

import concurrent.futures
import copy
import io
import os

import nettensors
import nettensors.cuda
import numpy as np
import pytest
import torch
from nettensors.torch import stream
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from harness import MIB, wait_until
from models import write_gpt2

forked = pytest.mark.forked
pytestmark = pytest.mark.usefixtures("user")


def stat(name):
    return nettensors.stats()[name]


def twins(make, site, origin):
    """A seeded module, one like it on the meta device, and the URL of its weights."""
    torch.manual_seed(1)
    whole = make().eval()
    save_model(whole, site / "model.safetensors")
    with torch.device("meta"):
        return whole, make().eval(), origin.url(site / "model.safetensors")


def stack(layers=8, width=512):
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))


@forked
def test_gpt2_gives_the_same_logits_and_text_with_a_quarter_of_it_cached(hub, capfd):
    folder = write_gpt2(hub.folder("test/gpt2"), width=256, layers=8)
    limit = (folder / "model.safetensors").stat().st_size // 4
    os.environ |= {"NT_CACHE_LIMIT": str(limit), "NT_HOST_LIMIT": str(limit)}
    whole = GPT2LMHeadModel.from_pretrained(folder)
    with torch.device("meta"):
        model = GPT2LMHeadModel(GPT2Config.from_pretrained(folder)).eval()
    assert stream(model, "hf://test/gpt2") is model
    assert model.lm_head.weight is model.transformer.wte.weight

    tokens = torch.arange(40, 56).view(2, 8)
    assert torch.equal(model(tokens).logits, whole(tokens).logits)
    options = {"max_new_tokens": 2, "do_sample": False}
    assert torch.equal(model.generate(tokens, **options), whole.generate(tokens, **options))
    assert limit / 2 < stat("cache.disk_bytes.peak") <= limit
    assert capfd.readouterr().err.count("nettensors: ") == 1  # what a token costs


@forked(NT_CACHE_LIMIT="3M", NT_HOST_LIMIT="4M")
def test_tied_table_larger_than_every_limit_is_read_by_row_and_by_slab(site, origin):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    config = LlamaConfig(vocab_size=16000, num_attention_heads=4, tie_word_embeddings=True, **sizes)
    whole, model, url = twins(lambda: LlamaForCausalLM(config), site, origin)
    stream(model, url)
    assert torch.equal(model.model.rotary_emb.inv_freq, whole.model.rotary_emb.inv_freq)

    tokens = torch.tensor([[15999, 0, 7, 7, 8000]])
    assert torch.equal(model.model.embed_tokens(tokens), whole.model.embed_tokens(tokens))
    assert origin.count("bytes") < MIB
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(model(tokens).logits, whole(tokens).logits)
    for wrong in (-1, 16000):
        with pytest.raises(IndexError, match="16000 rows"):
            model(torch.tensor([[wrong]]))


@forked(NT_CACHE_LIMIT="2M", NT_HOST_LIMIT="3M")
def test_threads_share_a_layer_that_is_multiplied_in_slabs(site, origin):
    whole, model, url = twins(lambda: nn.Linear(256, 6001), site, origin)
    with torch.inference_mode():
        stream(model, url)
    batches = [torch.randn(256), torch.randn(0, 256), torch.randn(2, 3, 256)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(model, batches)), list(map(whole, batches)))


@forked(NT_CACHE_LIMIT="6M", NT_HOST_LIMIT="12M")
def test_next_layer_is_fetched_while_this_one_runs(site, origin):
    whole, model, url = twins(stack, site, origin)
    stream(model, url)
    x = torch.randn(2, 512)

    def await_next(*_):
        wait_until(lambda: stat("fetch.bytes") >= 2 * MIB)

    model[0].register_forward_hook(await_next)
    model[0](x)
    assert origin.count("bytes") < 5 * MIB
    assert torch.equal(model(x), whole(x))


class Unruly(nn.Module):
    """Uses its parameters in the ways that hooks on `forward` would miss."""

    def __init__(self):
        super().__init__()
        self.never_called = nn.Linear(16, 16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.recurrent = nn.LSTM(16, 16, batch_first=True)
        self.convolution = nn.Conv1d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm1d(4)
        self.experts = nn.Parameter(torch.randn(4, 16, 16))
        self.scale = nn.Parameter(torch.randn(()))
        self.nothing = nn.Parameter(torch.empty(0, 16))
        self.register_buffer("shift", torch.randn(16))

    def forward(self, x):
        x = x @ self.never_called.weight.T + self.never_called.bias[3] + self.shift
        x = self.attention(x, x, x, need_weights=False)[0]
        x = self.norm(self.convolution(self.recurrent(x)[0]))
        gate, up = self.experts[2].chunk(2, dim=1)
        x = torch.cat([x @ gate, torch.einsum("btd,de->bte", x, up)], dim=-1)
        doubled = self.experts.double()
        doubled *= 2
        flat = torch.cat([self.nothing, self.experts.transpose(0, 1).reshape(-1, 16)])
        return x * self.scale.item() + doubled.mean() + flat[5] + self.experts[[3, 0]].sum()


@forked
def test_weights_read_right_however_they_are_used(site, origin):
    whole, model, url = twins(Unruly, site, origin)
    stream(model, url)
    x = torch.randn(3, 4, 16)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(model(x), whole(x))
    torch.testing.assert_close(copy.deepcopy(model)(x), whole(x))
    assert model.experts.tolist() == whole.experts.tolist()
    assert torch.equal(model.experts.view(torch.int32), whole.experts.view(torch.int32))

    torch.save(model.state_dict(), saved := io.BytesIO())
    saved.seek(0)
    torch.testing.assert_close(torch.load(saved), whole.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(model.train()(x), whole.train()(x))
    torch.testing.assert_close(model.norm.running_mean, whole.norm.running_mean)


@forked
def test_view_fetches_only_itself(site, origin):
    def make():
        return nn.ParameterList([torch.randn(16, 256, 1024)])

    whole, model, url = twins(make, site, origin)
    stream(model, url)
    assert torch.equal(model[0][9].T * 1, whole[0][9].T)
    assert origin.count("bytes") < 2 * MIB


@forked
def test_writes_are_private_and_show_through_views(site, origin):
    whole, model, url = twins(lambda: stack(2, 256), site, origin)
    stream(model, url).to("cpu", torch.float32)
    original, x = copy.deepcopy(whole), torch.randn(2, 256)
    for each in (whole.requires_grad_(False), model):
        row, before = each[0].weight[3], copy.deepcopy(each)
        each[0].weight.mul_(2).data[0].zero_()
        halfway = copy.deepcopy(each)
        torch.add(each[0].weight, each[1].weight, out=each[0].weight)
        torch._foreach_add_([each[0].bias, each[1].bias], 1)
        each[1].weight.data = each[1].weight.data.T * 3
        each[1].bias.data = given = torch.ones(300)[7:263]
        given[5] = 2
        each[1].bias.numpy()[6] = 3
        each[0].bias.unsafe_chunk(2)[1].zero_()
        each.seen = [row.clone(), before(x), halfway(x), each(x)]
    torch.testing.assert_close(model.seen, whole.seen)
    assert torch.equal(nettensors.open(url)["0.weight"].torch(), original[0].weight)
    model.load_state_dict(original.state_dict())
    torch.testing.assert_close(model(x), original(x))


@forked
def test_no_write_is_lost_among_threads_or_crosses_a_fork(site, origin):
    whole, model, url = twins(lambda: nn.Linear(256, 256), site, origin)
    weight = stream(model, url).weight
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: weight[row].zero_(), range(4)))
    if (child := os.fork()) == 0:
        weight.fill_(7)
        os._exit(int(weight[0, 0].item()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    whole.weight.data[:4] = 0
    assert torch.equal(weight, whole.weight)


@forked
def test_casts_take_no_memory_however_often_they_are_made(site, origin):
    whole, model, url = twins(lambda: stack(2, 256), site, origin)
    stream(model, url)
    x, kept = torch.randn(2, 256, requires_grad=True), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t)
    with torch.autocast("cpu"):
        with hooks:
            result = model(x)
        assert torch.equal(result, whole(x))
    assert ["streamed" in repr(each) for each in kept if each.shape == (256, 256)] == [True] * 2
    for _ in range(400):
        model.bfloat16().float()
    assert "streamed" in repr(model[0].weight)
    assert torch.equal(model(x), whole.bfloat16().float()(x))


@forked
def test_weight_has_no_address(site, origin):
    whole, model, url = twins(lambda: nn.Linear(8, 8), site, origin)
    stream(model, url)
    for use in (
        lambda: model.weight.view(torch.int32).zero_(),
        model.weight.t_,
        model.weight.data_ptr,
        lambda: torch.Tensor.data_ptr(model.weight),  # as a C++ extension asks
        lambda: torch.Tensor.const_data_ptr(model.weight.T),
        lambda: model.weight.untyped_storage().data_ptr(),
        lambda: torch.utils.dlpack.to_dlpack(model.weight),
    ):
        with pytest.raises(RuntimeError, match="streamed"):
            use()
    with pytest.raises(ValueError, match="read-only"):
        model.weight.numpy()[0] = 0
    assert np.from_dlpack(model.weight).tolist() == whole.weight.tolist()
    save_file(model.state_dict(), "saved")
    torch.testing.assert_close(load_file("saved"), whole.state_dict(), rtol=0, atol=0)


def small_llama(directory, **config):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, **config))
    model.generation_config.repetition_penalty = 1.7
    model.save_pretrained(directory)
    with torch.device("meta"):
        return LlamaForCausalLM(LlamaConfig.from_pretrained(directory)).eval()


@forked
@pytest.mark.parametrize("change", [0, 1])
def test_tied_weights_are_untied_if_they_differ_in_the_file(site, origin, change):
    model = small_llama(site, tie_word_embeddings=True)
    tensors = {name: each.clone() for name, each in load_file(site / "model.safetensors").items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    tensors["lm_head.weight"][-1, -1] += change
    save_file(tensors, site / "model.safetensors", {"format": "pt"})
    stream(model, origin.url(site / "model.safetensors"))
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (change == 0)
    tokens = torch.tensor([[1, 2, 3]])
    assert torch.equal(model(tokens).logits, LlamaForCausalLM.from_pretrained(site)(tokens).logits)


@forked
def test_generation_config_comes_along_unless_the_module_has_its_own(site, origin):
    url = origin.url(site / "model.safetensors")
    assert stream(small_llama(site), url).generation_config.repetition_penalty == 1.7
    own = small_llama(site)
    own.generation_config.repetition_penalty = 1.1
    assert stream(own, url).generation_config.repetition_penalty == 1.1


@forked
def test_scaled_weights_are_refused_and_not_just_cast(site):
    weight = torch.ones(8, 8).to(torch.float8_e4m3fn)
    save_file({"weight": weight, "weight_scale_inv": torch.ones(1, 1)}, site / "model.safetensors")
    with pytest.raises(ValueError, match=r"quantised.*from_pretrained"):
        stream(nn.Linear(8, 8, False, device="meta"), site)


@forked(NT_CACHE_LIMIT="1M", NT_HOST_LIMIT="2M")
def test_weight_that_cannot_be_cut_and_fits_nowhere_goes_through_a_file(site, origin):
    whole, model, url = twins(lambda: nn.Conv1d(512, 512, 5), site, origin)
    x = torch.randn(1, 512, 8)
    assert torch.equal(stream(model, url)(x), whole(x))


@forked(NT_CACHE_LIMIT="4M", NT_HOST_LIMIT="4M")
def test_adapter_trains_through_streamed_layers(site, origin):
    whole, model, url = twins(lambda: stack(12), site, origin)
    for each in (whole, model):
        torch.manual_seed(2)
        each[0].adapter = nn.Parameter(torch.randn(2, 512))
    with pytest.raises(KeyError, match=r"0\.adapter"):
        stream(model, url)
    stream(model, url, strict=False)
    for each in (whole, model):
        each(each[0].adapter).square().sum().backward()
    torch.testing.assert_close(model[0].adapter.grad, whole[0].adapter.grad)


@forked
def test_weights_take_the_parameters_dtype_and_any_layout(site, origin):
    whole, model, url = twins(lambda: stack(2, 64), site, origin)
    stream(model.bfloat16(), url)
    x = torch.randn(2, 64, dtype=torch.bfloat16)
    assert torch.equal(model(x), whole.bfloat16()(x))

    values = np.arange(12).reshape(3, 4)
    np.save(site / "weight.npy", np.asfortranarray(values, ">f4"))
    opened = nettensors.open(origin.url(site / "weight.npy"))
    layer = stream(nn.Linear(4, 3, False), opened, rename=lambda _: next(iter(opened)))
    opened.close()
    assert layer(torch.eye(4)).T.tolist() == values.tolist()


@forked
def test_model_that_does_not_fit_is_refused_and_the_module_left_alone(site, origin):
    _, _, url = twins(lambda: stack(2, 8), site, origin)
    with torch.device("meta"):
        deeper, wider, buffered = stack(3, 8), stack(2, 9), stack(2, 8)
        buffered[1].register_buffer("mask", torch.ones(8), persistent=False)
    for module, error, text in [
        (deeper, KeyError, "no tensor for '2.weight', '2.bias'"),
        (wider, ValueError, r"shape \[9, 9\] from '0.weight' of shape \[8, 8\]"),
        (buffered, ValueError, "buffers '1.mask'"),
    ]:
        with pytest.raises(error, match=text):
            stream(module, url, strict=False)
        assert all(each.is_meta for each in module.parameters())


@forked(NT_CACHE_LIMIT="4M", NT_HOST_LIMIT="3M")
def test_failed_fetch_is_an_exception_and_the_next_pass_is_right(site, origin):
    whole, model, url = twins(stack, site, origin)
    stream(model, url)
    x = torch.randn(2, 512)
    origin.set("fault=status&status=404")
    with pytest.raises(OSError, match="404"):
        model(x)
    origin.set("fault=none")

    def fail(*_):
        raise ZeroDivisionError

    with model[4].register_forward_hook(fail), pytest.raises(ZeroDivisionError):
        model(x)
    assert torch.equal(model(x), whole(x))

    save_file({name: each + 1 for name, each in whole.state_dict().items()}, site / "new")
    (site / "new").rename(site / "model.safetensors")
    with pytest.raises(nettensors.ChangedError):
        model(x)
