"""A device type that is not the CPU, and computes on it. Install it in a process of its own: there is no way back.

Like a GPU it refuses to mix its tensors with the host's, or to show them to NumPy. Unlike meta and fake tensors it has
values, so a whole command runs on it. It notes each operation for which a GPU would make the host wait.
"""

import traceback
from collections import Counter

import torch
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from nlpexp.config.stored import resolve
from nlpexp.runs import training
from nlpexp.training.observers.base import Observer
from nlpexp.training.world import World

NAME = "second"
aten = torch.ops.aten
# Their result, or its size, is needed on the host.
WAITING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2, aten.is_nonzero}
COPYING = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
waits = []


def _wait(operation):
    frames = [frame for frame in traceback.extract_stack() if "/nlpexp/" in frame.filename]
    waits.append(f"{operation} in {frames[-1].name if frames else 'the backward pass'}")


def _lists_as_tensors(index):
    """torch would make them on the device, past Python's dispatcher."""
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(torch.tensor(part, dtype=torch.long) if isinstance(part, list) else part for part in parts)


class Resident(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = (inner.shape, inner.stride(), inner.storage_offset())
        resident = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=f"{NAME}:0")
        resident.inner = inner
        return resident

    def __repr__(self):
        return f"Resident({self.inner!r})"

    def __tensor_flatten__(self):  # with these, `Module.to` keeps a weight's identity, as it does for a GPU
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Resident(inner["inner"])

    def __getitem__(self, index):
        return super().__getitem__(_lists_as_tensors(index))

    def __setitem__(self, index, value):
        super().__setitem__(_lists_as_tensors(index), torch.as_tensor(value, dtype=self.dtype).to(self.device))

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, _types, given=(), named=None):
        return _run(operation, given, named or {})


def _run(operation, given, named):
    kind, target = operation.overloadpacket, named.get("device")
    tensors = [x for x in tree_leaves((given, named)) if isinstance(x, torch.Tensor)]
    there = [x for x in tensors if isinstance(x, Resident)]
    is_bound_there = target.type == NAME if target else bool(there)
    if not there and not is_bound_there:
        return operation(*given, **named)
    at_home = [x for x in tensors if not isinstance(x, Resident) and x.dim()]
    if kind in COPYING:
        source, is_queued = given[kind is aten.copy_], named.get("non_blocking") or given[2:] == (True,)
        is_bound_there = isinstance(given[0], Resident) if kind is aten.copy_ else is_bound_there
        if isinstance(source, Resident) != is_bound_there and not (is_bound_there and is_queued):
            _wait("a copy")
    elif kind in INDEXING and isinstance(given[0], Resident):
        if at_home or any(x is not None and x.dtype == torch.bool for x in given[1]):
            _wait(kind)
    elif there and at_home and not target:
        raise RuntimeError(f"{operation} got tensors on two devices, {NAME} and cpu")
    elif kind in WAITING or (kind is aten.repeat_interleave and "output_size" not in named):
        _wait(kind)
    inner, options = tree_map_only(Resident, lambda x: x.inner, (given, named))
    result = operation(*inner, **options | ({"device": torch.device("cpu")} if target else {}))
    if not is_bound_there:
        return result
    if operation._schema.is_mutable and kind is not aten.set_:
        owners = {id(x.inner): x for x in there}
        return tree_map_only(torch.Tensor, lambda x: owners[id(x)] if id(x) in owners else Resident(x), result)
    return tree_map_only(torch.Tensor, Resident, result)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _types, given=(), named=None):
        return _run(operation, given, named or {})


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, *_):
        return torch.get_rng_state()

    def set_rng_state(self, state, *_):
        torch.set_rng_state(state)

    def device(self, _index):
        return torch.autocast("cpu", enabled=False)


def install():
    _setup_privateuseone_for_python_backend(NAME, _Module())
    torch.__future__.set_swap_module_params_on_conversion(True)
    tensor = torch.tensor
    _device_constructors()  # `with torch.device(...)` remembers the functions that it steers

    def from_data(data, *, device=None, **options):  # torch's own goes past Python's dispatcher
        return tensor(data, **options).to(device) if device is not None else tensor(data, **options)

    torch.tensor = from_data
    _Factories().__enter__()


SHORT = ("model.dropout=0", "dataset.limit=8", "trainer.batch_size=8", "trainer.max_steps=3", "trainer.eval_every=3")


class Waits(Observer):
    """Those of the second update: the first also warms caches, and the last is followed by dev."""

    def record(self, row):
        if row["step"] == 2:
            self.found = Counter(waits)
        waits.clear()


def run_there(overrides, before=None):
    install()
    if before:
        before()
    training.train(resolve(overrides), World(torch.device(f"{NAME}:0")), observers=[observer := Waits()])
    return observer.found
