"""Turning a record's encoded fields into values, by the extension in each field's name."""

import io
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from loader.decoders import features, images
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
    def __init__(self, image: str | None, class_names: bool) -> None:
        self._decoders, self._class_names = dict(_DECODERS), class_names
        self._hub_image = None
        if image:
            self._decoders |= dict.fromkeys(images.EXTENSIONS, images.ImageDecoder(image))
            self._hub_image = partial(images.ImageDecoder(image), upright=True)

    def __call__(self, pair: tuple[Any, Mapping[str, Any] | None]) -> dict[str, Any]:
        """Decode a record. It comes with its columns' features, until a `map` has made rows."""
        record, known = pair
        if type(record) is not dict and not isinstance(record, Mapping):
            raise TypeError(f"decode needs named fields, not a {type(record).__name__} record")
        if known is None and self._class_names:
            raise ValueError("class_names=True needs Parquet columns: decode before any map")
        decoded = dict(record)
        for name, value in record.items():
            try:
                if type(value) is bytes:
                    if decode := self._decoders.get(str(name).rpartition(".")[2].lower()):
                        decoded[name] = decode(value)
                elif note := (known and known.get(name)) or _guessed(value):
                    feature, folder = note
                    decoded[name] = features.decode(
                        value, feature, self._hub_image, self._class_names, folder
                    )
            except (ImportError, MemoryError):
                raise
            except Exception as error:
                key = record.get("__key__")
                position = None if key is None else f"sample {key!r}"
                cause = f"cannot decode the field {name!r}: {error}"
                raise FormatError(cause, record.get("__url__"), position) from error
        return decoded


def _guessed(value: Any) -> tuple[Any, None] | None:
    is_image = features.looks_like_media(value) and images.is_image(value["bytes"])
    return ({"_type": "Image"}, None) if is_image else None
