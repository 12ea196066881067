"""Turning a record's encoded fields into values, by the extension in each field's name."""

import io
import json
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import msgspec

from loader.decoders import audio, features, image_files, images, packed, video
from loader.decoders.audio import Audio
from loader.decoders.faults import NotDamage, is_damage
from loader.decoders.images import Image
from loader.decoders.limits import Limits
from loader.decoders.video import Video
from loader.errors import FormatError
from loader.util import extras

Function: TypeAlias = Callable[[bytes], Any]
Decoder: TypeAlias = Function | Image | Audio | Video

# This maps an extension to what Hugging Face `datasets` calls such a column.
MEDIA = {
    **dict.fromkeys(images.EXTENSIONS, "Image"),
    **dict.fromkeys(audio.EXTENSIONS, "Audio"),
    **dict.fromkeys(video.EXTENSIONS, "Video"),
}


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _torch_pickle(data: bytes) -> Any:
    return extras.imported("torch").load(io.BytesIO(data), map_location="cpu", weights_only=False)


def _unpickled(load: Function, data: bytes) -> Any:
    try:
        return load(data)
    except AttributeError as error:  # This program lacks the class.
        raise NotDamage(error) from error


def _by_the_user(decoder: Function, data: bytes) -> Any:
    """Call the user's decoder, which blames the data only by raising a FormatError."""
    try:
        return decoder(data)
    except (FormatError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise NotDamage(error) from error


_DECODERS: dict[str, Function] = {
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("cls", "cls2"), int),
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("mp", "msg", "msgpack"), msgspec.msgpack.decode),
}
_UNPICKLERS: dict[str, Function] = {
    **dict.fromkeys(("pkl", "pickle", "pyd"), partial(_unpickled, pickle.loads)),
    **dict.fromkeys(("pth", "pt"), partial(_unpickled, _torch_pickle)),
}


class RecordDecoder:
    def __init__(
        self,
        by_kind: Mapping[str, Decoder | None],
        own: Mapping[str, Decoder | None],
        limits: Limits,
        *,
        class_names: bool,
        allow_pickle: bool,
    ) -> None:
        """`by_kind` has a decoder for each of the kinds in `MEDIA`."""
        self._by_kind, self._limits, self._class_names = by_kind, limits, class_names
        self._own = {
            name.lower().lstrip("."): partial(_by_the_user, each) if callable(each) else each
            for name, each in own.items()
        }
        self._decoders: dict[str, Decoder | None] = {
            **_DECODERS,
            "npy": partial(packed.npy, allow_pickle=allow_pickle),
            "npz": partial(packed.npz, allow_pickle=allow_pickle, max_bytes=limits.max_bytes),
            **(_UNPICKLERS if allow_pickle else {}),
            **{extension: by_kind[kind] for extension, kind in MEDIA.items()},
            **self._own,
        }
        given = [each for each in (*by_kind.values(), *own.values()) if isinstance(each, Image)]
        # The stage draws with this seed, if any image is cropped or flipped at random.
        self.seed = next((each.seed for each in given if each.is_random), None)

    def _apply(self, decoder: Decoder, bits: int, is_column: bool, data: bytes) -> Any:
        if callable(decoder):
            return decoder(data)
        if isinstance(decoder, Image):
            bits = (bits + decoder.seed - (self.seed or 0)) % 2**64
            return decoder.decode(data, self._limits, bits, is_column)
        return decoder.decode(data, self._limits)

    def _field(self, name: str, data: bytes, bits: int) -> Any:
        stem, _, extension = name.rpartition(".")
        if extension == "gz" and not {name, extension} & self._own.keys():
            return self._field(stem, packed.inflated(data, self._limits.max_bytes), bits)
        decoder = self._decoders.get(name if name in self._own else extension)
        return self._apply(decoder, bits, False, data) if decoder else data

    def _column(self, name: str, value: Any, note: tuple[Any, str | None], bits: int) -> Any:
        by_kind = {
            kind: partial(self._apply, decoder, bits, True)
            for kind, usual in self._by_kind.items()
            if (decoder := self._own.get(name, usual))
        }
        return features.decode(value, note[0], by_kind, self._class_names, note[1])

    def _guessed(self, name: str, value: Any) -> tuple[Any, None] | None:
        if type(value) is list and value and features.looks_like_media(value[0]):
            return (first := self._guessed(name, value[0])) and ([first[0]], None)
        if not features.looks_like_media(value) or value["bytes"] is None:
            return None
        # A decoder that was given for this field serves for any kind.
        is_image = name.lower() in self._own or image_files.is_image(value["bytes"])
        kind = "Image" if is_image else media_kind(str(value["path"]))
        return ({"_type": kind}, None) if kind else None

    def __call__(self, given: tuple[Any, Mapping[str, Any] | None, int]) -> dict[str, Any]:
        """Decode a record, given its random bits and, until a `map` has made rows, its features."""
        record, known, bits = given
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
                    decoded[name] = self._field(str(name).lower(), value, bits)
                elif note := (known and known.get(name)) or self._guessed(str(name), value):
                    decoded[name] = self._column(str(name).lower(), value, note, bits)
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
