"""From a batch of arrays to tensors on a device."""

import copy
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

_PLAIN = {int, float, bool, str, bytes, type(None)}


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Return the same nest of dicts, lists and tuples, with `function` applied to its leaves."""
    if isinstance(value, Mapping):
        items = {name: mapped(function, item) for name, item in value.items()}
        if type(value) is dict or not isinstance(value, MutableMapping):
            return items
        same_kind = copy.copy(value)  # such as a tokenizer's BatchEncoding
        same_kind.update(items)
        return same_kind
    if not isinstance(value, list | tuple):
        return function(value)
    if set(map(type, value)) <= _PLAIN:
        return value
    parts = [mapped(function, item) for item in value]
    return getattr(value, "_make", tuple if isinstance(value, tuple) else list)(parts)


def _as_tensor(value: Any) -> Any:
    """Convert an array, unless it holds text, dates or objects, for which torch has no type."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
        return value
    array = np.asarray(value)
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def _pinned(value: Any) -> Any:
    is_on_the_cpu = isinstance(value, torch.Tensor) and value.device.type == "cpu"
    return value.pin_memory() if is_on_the_cpu else value


class Transfer:
    """A callable that begins to copy a batch. Its result is called to get the batch."""

    def __init__(self, device: Any, pin_memory: bool) -> None:
        self.device = None if device is None else torch.device(device)
        self._is_cuda = self.device is not None and self.device.type == "cuda"
        self._pins = self._is_cuda or (pin_memory and torch.cuda.is_available())
        self._side_stream: Any = None
        if pin_memory and not self._pins:
            warnings.warn("pin_memory=True has no effect without a CUDA device", stacklevel=3)

    def __call__(self, batch: Any) -> Callable[[], Any]:
        batch = mapped(_as_tensor, batch)
        if self._pins:
            batch = mapped(_pinned, batch)
        if self._is_cuda:
            return self._on_the_side_stream(batch)
        if self.device is not None:
            batch = mapped(self._moved, batch)
        return lambda: batch

    def _moved(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(self.device, non_blocking=self._is_cuda)
        return value.to(self.device) if callable(getattr(value, "to", None)) else value

    def _on_the_side_stream(self, batch: Any) -> Callable[[], Any]:
        self._side_stream = self._side_stream or torch.cuda.Stream(self.device)
        with torch.cuda.stream(self._side_stream):
            batch = mapped(self._moved, batch)
        copied = self._side_stream.record_event()

        def hand_over() -> Any:
            step = torch.cuda.current_stream(self.device)
            step.wait_event(copied)
            # Or the allocator could give a tensor's memory to the next copy while the step runs.
            mapped(lambda v: isinstance(v, torch.Tensor) and v.record_stream(step), batch)
            return batch

        return hand_over
