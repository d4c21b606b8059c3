"""Use any model straight from its URL.

model = nettensors.open("hf://openai-community/gpt2")
rows = numpy.asarray(model["wte.weight"][100:104])  # fetches these rows alone
"""

from nettensors import _native
from nettensors._devices import (
    DeviceArray,
    DeviceInfo,
    acquire,
    acquire_host,
    demote,
    device_count,
    device_info,
    promote,
)
from nettensors._errors import ChangedError, FormatError, OfflineError
from nettensors._frameworks import SafetensorError
from nettensors._memory import Workspace, empty, flush, numpy_allocator, open_file, stats, zeros
from nettensors._model import Model, open
from nettensors._native import library_path
from nettensors._safe_open import load_file, safe_open
from nettensors._stored import Stored
from nettensors._tensor import Tensor

__version__ = _native.version

__all__ = [
    "ChangedError",
    "DeviceArray",
    "DeviceInfo",
    "FormatError",
    "Model",
    "OfflineError",
    "SafetensorError",
    "Stored",
    "Tensor",
    "Workspace",
    "acquire",
    "acquire_host",
    "demote",
    "device_count",
    "device_info",
    "empty",
    "flush",
    "library_path",
    "load_file",
    "numpy_allocator",
    "open",
    "open_file",
    "promote",
    "safe_open",
    "stats",
    "zeros",
]
