"""nettensors.open gives what torch.load, torch.distributed.checkpoint and numpy.load give."""

import multiprocessing
import os
import pickle
import random
import zipfile

import nettensors
import nettensors.torch
import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import checkpoints
import writers
from checkpoints import DTYPES, UNTYPED_DTYPES, flatten, random_state, raw
from harness import DEADLINE_S, MIB

forked = pytest.mark.forked
pytestmark = [pytest.mark.usefixtures("user"), pytest.mark.parametrize("back_end", ["auto"])]


def described(tensor):
    return tensor.dtype, tuple(tensor.shape), raw(tensor)


def random_key(dice, shape):
    ends = [sorted(dice.randrange(size + 1) for _ in range(2)) for size in shape]
    return tuple(slice(*pair, dice.randrange(1, 3)) for pair in ends)


def assert_same_state(url, state):
    flat, model, dice = flatten(state), nettensors.open(url), random.Random(0)
    tensors = {name: value for name, value in flat.items() if torch.is_tensor(value)}
    expected = {name: described(value) for name, value in tensors.items()}
    assert {name: described(each.torch()) for name, each in model.items()} == expected
    assert {name: described(each) for name, each in nettensors.load_file(url).items()} == expected
    assert model.metadata == {name: flat[name] for name in flat.keys() - tensors.keys()}
    for name, value in tensors.items():
        key = random_key(dice, value.shape)
        part = pickle.loads(pickle.dumps(model[name][key]))
        assert described(part.torch(lazy=True)) == described(value[key]), (name, key)


@forked
@pytest.mark.parametrize("legacy", [False, True])
def test_random_state_is_as_torch_loads_it(origin, site, legacy):
    dtypes = DTYPES if legacy else f"{DTYPES} {UNTYPED_DTYPES}"  # it cannot load those from legacy
    for seed in range(24):
        path, protocol = site / f"{seed}.pt", 2 + seed % 4 if legacy else 1 + seed % 5
        checkpoints.save(random_state(seed, 6, dtypes), path, legacy, pickle_protocol=protocol)
        assert_same_state(origin.url(path), torch.load(path, weights_only=False))


def save_as_rank(rank, ranks, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = dist.FileStore(f"{directory}.store", ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    mesh, dice = init_device_mesh("cpu", (2, ranks // 2)), random.Random(ranks)
    state = {"model": {}, "step": 7, "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}]}
    state |= {"pair": (torch.arange(3), "a"), "scalar": torch.tensor(2.5), "none": torch.ones(0, 2)}
    state["transposed"] = torch.arange(12.0).reshape(3, 4).T
    for i in range(16):
        shape = [dice.choice([1, 2, 5, 12]) for _ in range(dice.randrange(1, 4))]
        whole = checkpoints.noise(dice, shape, getattr(torch, dice.choice(DTYPES.split())))
        places = dice.sample([Replicate(), Replicate(), *map(Shard, range(len(shape)))], 2)
        state["model"][f"{i}.weight"] = distribute_tensor(whole, mesh, places, src_data_rank=None)
    dcp.save(state, checkpoint_id=directory)
    dist.destroy_process_group()


@forked
@pytest.mark.parametrize("ranks", [2, 4])
def test_distributed_checkpoint_is_as_torch_loads_it(origin, site, ranks):
    fork, directory = multiprocessing.get_context("fork"), site / "step"
    workers = [
        fork.Process(target=save_as_rank, args=(i, ranks, directory), daemon=True)
        for i in range(ranks)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(DEADLINE_S)
        assert worker.exitcode == 0
    assert len([*directory.glob("*.distcp")]) == ranks
    dcp_to_torch_save(directory, site / "whole.pt")
    for url in (directory, origin.url(directory / ".metadata")):
        assert_same_state(url, torch.load(site / "whole.pt"))


@forked
def test_slice_of_a_distributed_tensor_fetches_only_its_chunks(hub, origin):
    step = hub.folder("test/run") / "step"
    whole = checkpoints.save_grid(step, (2048, 2048), ((0, 512, 1024, 2048), (0, 1024, 2048)))
    assert nettensors.open("hf://test/run")["one"].numpy() == 1.5
    grid = nettensors.open(origin.url(step / ".metadata"))["grid"]
    assert origin.count("bytes") < MIB / 4
    origin.command("reset")
    assert torch.equal(grid[512:1024, 1024:].torch(), whole[512:1024, 1024:])
    assert 2 * MIB <= origin.count("bytes") < 2.25 * MIB
    assert torch.equal(grid[[2047, 3, 600], 1000:1030].torch(), whole[[2047, 3, 600], 1000:1030])
    assert torch.equal(grid.torch(), whole)
    with pytest.raises(ValueError, match="chunked or deflated"):
        nettensors.promote(grid)


@forked
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_random_arrays_are_as_numpy_loads_them(origin, site, save):
    dice, arrays = random.Random(1), {}
    for i, dtype in enumerate(2 * [*writers.NPY_DTYPES]):
        shape = [dice.choice([0, 1, 3, 7, 40]) for _ in range(dice.randrange(4))]
        arrays[f"é/{i}"] = np.array(writers.noise(shape, dtype, i), order=dice.choice("CF"))
    save(site / "a.npz", **arrays, objects=np.array([{}]))
    model, theirs = nettensors.open(origin.url(site / "a.npz")), np.load(site / "a.npz")
    assert list(model) == list(arrays)
    assert model.metadata == {"nettensors.skipped": ["objects (Python objects)"]}
    for name, tensor in model.items():
        for key in (..., (*random_key(dice, tensor.shape), ...)):
            ours, expected = tensor[key].numpy(), theirs[name][key]
            opaque = f"V{expected.itemsize}"
            assert ours.dtype == (opaque if expected.dtype.names else expected.dtype)
            assert ours.shape == expected.shape
            for field in expected.dtype.names or [...]:  # NumPy does not copy a record's padding
                assert ours.view(expected.dtype)[field].tobytes() == expected[field].tobytes()


@forked
def test_misaligned_complex128_can_be_computed_with(origin, site):
    values = np.arange(40_001, dtype=np.complex128)
    np.savez(site / "a.npz", a=values)
    url = origin.url(site / "a.npz")
    stored = nettensors.open(url)["a"]
    assert stored.stored.offset % 16
    loaded = nettensors.load_file(url)["a"]
    for tensor in (stored.torch(), stored.torch(lazy=True), torch.from_dlpack(stored), loaded):
        assert tensor.data_ptr() % 16 == 0
        assert torch.equal(tensor[::2] * 2, torch.from_numpy(values[::2] * 2))


@forked
def test_load_file_asks_ahead_for_deflated_arrays(origin, site):
    arrays = {f"a{i}": np.random.default_rng(i).random(32768) for i in range(20)}
    np.savez_compressed(site / "a.npz", **arrays)
    nettensors.open(origin.url(site / "a.npz"))
    origin.command("reset")
    origin.set("delay_ms=100")
    loaded = nettensors.load_file(origin.url(site / "a.npz"), framework="np")
    assert all(np.array_equal(loaded[name], each) for name, each in arrays.items())
    assert origin.count("most_at_once") > 4


@forked
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("reader", ["open", "safe_open"])
def test_weights_cost_little_more_than_their_bytes_beside_adam(origin, site, legacy, reader):
    module = torch.nn.Sequential(*(torch.nn.Linear(512, 1024) for _ in range(8)))
    optimizer = torch.optim.Adam(module.parameters())
    sum(each.sum() for each in module.parameters()).backward()
    optimizer.step()
    state = {"model": module.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    url = origin.url(checkpoints.save(state, site / "c.pt", legacy))
    if reader == "open":
        model = nettensors.open(url)
        assert model["optimizer.state.0.exp_avg"].shape == (1024, 512)
        assert model.metadata["optimizer.param_groups.0.betas"] == [0.9, 0.999]
        weights = {each.name: each.torch() for each in model.select("model.*")}
    else:
        file = nettensors.safe_open(url, "pt")
        weights = {n: file.get_tensor(n) for n in file.keys() if n.startswith("model.")}  # noqa: SIM118
    assert all(torch.equal(weights[f"model.{n}"], each) for n, each in state["model"].items())
    assert origin.count("bytes") <= 1.15 * sum(each.nbytes for each in weights.values())


@forked
def test_archive_that_another_writer_packed_again_is_the_same(origin, site):
    state = {"a": torch.arange(100_000), "b": {"c": torch.ones(3, 2), "n": 1}}
    state["tail"] = state["a"][70_000:]
    checkpoints.save(state, site / "c.pt")
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        path = checkpoints.repack(site / "c.pt", site / f"{method}.pt", method)
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = b"c" * 5000
        assert_same_state(origin.url(path), state)


@forked
def test_dataset_reads_rows_of_deflated_and_chunked_tensors(origin, site):
    whole = checkpoints.save_grid(site)
    np.savez_compressed(site / "a.npz", labels=np.arange(6))
    grid = nettensors.open(origin.url(site / ".metadata"))["grid"]
    rows = nettensors.torch.Dataset(grid, nettensors.open(origin.url(site / "a.npz"))["labels"])
    for batch, labels in torch.utils.data.DataLoader(rows, 4, shuffle=True):
        assert torch.equal(batch, whole[labels])
