"""Turning a record's encoded fields into values, by the extension in each field's name."""

import io
import json
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import msgspec

from loader.decoders import features, images, media, packed
from loader.decoders.faults import NotDamage, is_damage
from loader.errors import FormatError
from loader.util import extras

Decoder: TypeAlias = Callable[[bytes], Any]

MAX_DECODED_BYTES = 2 << 30
# This maps an extension to what Hugging Face `datasets` calls such a column.
MEDIA = {
    **dict.fromkeys(images.EXTENSIONS, "Image"),
    **dict.fromkeys(media.AUDIO_EXTENSIONS, "Audio"),
    **dict.fromkeys(media.VIDEO_EXTENSIONS, "Video"),
}


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _torch_pickle(data: bytes) -> Any:
    return extras.imported("torch").load(io.BytesIO(data), map_location="cpu", weights_only=False)


def _unpickled(load: Decoder, data: bytes) -> Any:
    try:
        return load(data)
    except AttributeError as error:  # This program lacks the class.
        raise NotDamage(error) from error


def _by_the_user(decoder: Decoder, data: bytes) -> Any:
    """Call the user's decoder, which blames the data only by raising a FormatError."""
    try:
        return decoder(data)
    except (FormatError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise NotDamage(error) from error


_DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("cls", "cls2"), int),
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("mp", "msg", "msgpack"), msgspec.msgpack.decode),
}
_UNPICKLERS: dict[str, Decoder] = {
    **dict.fromkeys(("pkl", "pickle", "pyd"), partial(_unpickled, pickle.loads)),
    **dict.fromkeys(("pth", "pt"), partial(_unpickled, _torch_pickle)),
}


class RecordDecoder:
    def __init__(
        self,
        image: images.ImageDecoder | None,
        *,
        audio: bool,
        video: bool,
        class_names: bool,
        allow_pickle: bool,
        own: Mapping[str, Decoder | None],
        max_bytes: int,
    ) -> None:
        self._max_bytes = max_bytes
        by_kind: dict[str, Decoder | None] = {
            "Image": image,
            "Audio": partial(media.audio, max_bytes=max_bytes) if audio else None,
            "Video": partial(media.video, max_bytes=max_bytes) if video else None,
        }
        self._own = {
            name.lower().lstrip("."): decoder and partial(_by_the_user, decoder)
            for name, decoder in own.items()
        }
        self._decoders = {
            **_DECODERS,
            "npy": partial(packed.npy, allow_pickle=allow_pickle),
            "npz": partial(packed.npz, allow_pickle=allow_pickle, max_bytes=max_bytes),
            **(_UNPICKLERS if allow_pickle else {}),
            **{extension: by_kind[kind] for extension, kind in MEDIA.items()},
            **self._own,
        }
        upright = partial(image, upright=True) if image else None
        self._columns, self._class_names = {**by_kind, "Image": upright}, class_names

    def _field(self, name: str, data: bytes) -> Any:
        stem, _, extension = name.rpartition(".")
        if extension == "gz" and not {name, extension} & self._own.keys():
            return self._field(stem, packed.inflated(data, self._max_bytes))
        decode = self._decoders.get(name if name in self._own else extension)
        return decode(data) if decode else data

    def __call__(self, pair: tuple[Any, Mapping[str, Any] | None]) -> dict[str, Any]:
        """Decode a record. It comes with its columns' features, until a `map` has made rows."""
        record, known = pair
        if type(record) is not dict and not isinstance(record, Mapping):
            raise TypeError(f"decode needs named fields, not a {type(record).__name__} record")
        decoded = dict(record)
        if self._class_names and "label_name" in record:  # It is a file in a folder.
            decoded["label"] = record["label_name"]
        elif self._class_names and known is None:
            raise ValueError("class_names=True needs Parquet columns: decode before any map")
        for name, value in record.items():
            try:
                if type(value) is bytes:
                    decoded[name] = self._field(str(name).lower(), value)
                elif note := (known and known.get(name)) or _guessed(value):
                    feature, folder = note
                    columns = self._columns
                    if (lowered := str(name).lower()) in self._own:
                        columns = dict.fromkeys(columns, self._own[lowered])
                    decoded[name] = features.decode(
                        value, feature, columns, self._class_names, folder
                    )
            except (ImportError, MemoryError):
                raise
            except Exception as error:
                key = record.get("__key__")
                position = None if key is None else f"sample {key!r}"
                cause = f"cannot decode the field {name!r}: {error}"
                failure = FormatError(cause, record.get("__url__"), position)
                if is_damage(error):
                    raise failure from error
                raise failure.unskippable() from error.__cause__ or error
        return decoded


def media_kind(path: str) -> str | None:
    return MEDIA.get(path.rpartition(".")[2].lower())


def _guessed(value: Any) -> tuple[Any, None] | None:
    if not features.looks_like_media(value) or value["bytes"] is None:
        return None
    kind = "Image" if images.is_image(value["bytes"]) else media_kind(str(value["path"]))
    return ({"_type": kind}, None) if kind else None
