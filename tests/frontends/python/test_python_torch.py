"""Tensors in PyTorch. To import it takes seconds, so one process makes many checks."""

import nettensors
import numpy as np
import pytest
from served import Served, mapped_from

import writers
from harness import MIB


def check_types(base, folder):
    import safetensors.torch
    import torch

    model = nettensors.open(f"{base}/all.safetensors")
    for name, real in safetensors.torch.load_file(f"{folder}/all.safetensors").items():
        for ours in (torch.from_dlpack(model[name]), model[name].torch(lazy=True)):
            assert (ours.dtype, ours.shape) == (real.dtype, real.shape)
            assert bytes(ours.untyped_storage()) == bytes(real.untyped_storage())
    assert model["I32"][::-1].torch().tolist() == np.asarray(model["I32"])[::-1].tolist()

    for name in ("big", "fortran"):
        tensor = nettensors.open(f"{base}/{name}.npy")[name]
        for ours in (torch.from_dlpack(tensor), tensor.torch(lazy=True)):
            assert np.array_equal(ours.numpy(), np.load(f"{folder}/{name}.npy"))
    with pytest.raises(BufferError, match="<U2"):
        nettensors.open(f"{base}/text.npy")["text"].torch()


class Rows:
    """Each item is a row that the worker exports, and one of a view from before it began."""

    def __init__(self, model, inherited):
        self.model = model
        self.inherited = inherited

    def __len__(self):
        return 4

    def __getitem__(self, i):
        # To send a row, PyTorch's queue would move its whole storage while the next is written.
        inherited = self.inherited[i].add_(1).clone()
        return self.model["table1"][i * 200 :][:50].torch().add_(1), inherited


def check_workers(served):
    import torch

    truth = {name: torch.from_numpy(array) for name, array in served.truth.items()}
    for method in ("fork", "spawn"):
        view = torch.from_dlpack(served.model["table0"])
        assert mapped_from(view.data_ptr()).endswith(".data")
        options = {"num_workers": 1, "multiprocessing_context": method, "batch_size": None}
        items = list(torch.utils.data.DataLoader(Rows(served.model, view), **options))
        assert len(items) == 4
        for i, (exported, inherited) in enumerate(items):
            assert torch.equal(exported, truth["table1"][i * 200 :][:50] + 1)
            assert torch.equal(inherited, truth["table0"][i] + 1)
    assert torch.equal(served.model["table0"].torch(), truth["table0"])


def check_lazy_state_dict(served):
    import torch
    from nettensors.torch import lazy_state_dict

    module = torch.nn.Module()
    for name, tensor in served.model.items():
        module.register_buffer(name, torch.empty(tensor.shape, dtype=torch.int32, device="meta"))
    state, requests, _ = served.cost(lambda: lazy_state_dict(served.model))
    module.load_state_dict(state, assign=True)
    assert requests == 0
    module.table3[500] += 1
    assert np.array_equal(module.table3[500], served.truth["table3"][500] + 1)
    assert 0 < served.count("bytes") < MIB
    assert np.array_equal(lazy_state_dict(served.file_url)["table3"], served.truth["table3"])


def check_torch(base, folder, *arguments):
    check_types(base, folder)
    check_workers(Served(*arguments))
    check_lazy_state_dict(Served(*arguments))


def test_types_workers_and_the_lazy_state_dict(python, origin, site, served):
    writers.write_safetensors(site / "all.safetensors")
    table = writers.noise((200, 300), np.int32)
    writers.write_npy(site / "big.npy", table.astype(">i4"))
    writers.write_npy(site / "fortran.npy", np.asfortranarray(table))
    writers.write_npy(site / "text.npy", np.array(["ab"]))
    python(check_torch, origin.base, site, *served)
