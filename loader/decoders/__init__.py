"""Turning a record's encoded fields into values, by the extension in each field's name."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loader.decoders import images
from loader.errors import FormatError


def _npy(data: bytes) -> Any:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def _npz(data: bytes) -> dict[str, Any]:
    with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("cls", "cls2"), int),
    **dict.fromkeys(("json", "jsn"), json.loads),
    "npy": _npy,
    "npz": _npz,
}


class RecordDecoder:
    def __init__(self, image: str | None) -> None:
        self._decoders = dict(_DECODERS)
        if image:
            self._decoders |= dict.fromkeys(images.EXTENSIONS, images.ImageDecoder(image))

    def __call__(self, record: Any) -> dict[str, Any]:
        if type(record) is not dict and not isinstance(record, Mapping):
            raise TypeError(f"decode needs named fields, not a {type(record).__name__} record")
        decoded = dict(record)
        for name, value in record.items():
            if type(value) is bytes and (decode := self._decoders.get(_extension(name))):
                try:
                    decoded[name] = decode(value)
                except (ImportError, MemoryError):
                    raise
                except Exception as error:
                    key = record.get("__key__")
                    position = None if key is None else f"sample {key!r}"
                    cause = f"cannot decode the field {name!r}: {error}"
                    raise FormatError(cause, record.get("__url__"), position) from error
        return decoded


def _extension(name: object) -> str:
    return str(name).rpartition(".")[2].lower()
