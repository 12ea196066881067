"""Writing WebDataset tar. A value is encoded by its field's extension, as `decode` reads it."""

import gzip
import io
import re
import tarfile
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from loader.decoders import MEDIA, features, images
from loader.formats.tar_headers import BLOCK
from loader.records.masks import unmasked
from loader.util import extras
from loader.writers.base import Encoded, Writer, by_field, fields_of
from loader.writers.flat import as_json

# A reader would split these keys elsewhere or skip them, or they would unpack outside the folder.
_BAD_KEY = re.compile(r"^/|(^|/)\.\./|\.[^/]*$|(^|/)$|\0|^(__MACOSX|__([^/]*__|_?))/")
_JPEG_QUALITY = 95
# Media with no path get their extension from their first bytes, or `decode` would pass them by.
_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<tiff>II\*\0|MM\0\*)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<avif>....ftypavi)|(?P<wav>RIFF....WAVE)|(?P<flac>fLaC)"
    rb"|(?P<ogg>OggS)|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])|(?P<m4a>....ftypM4A)"
    rb"|(?P<mp4>....ftyp(?:iso|mp4|avc))|(?P<mkv>\x1aE\xdf\xa3)",
    re.DOTALL,
)


def _saved(save: Callable[[io.BytesIO], object]) -> bytes:
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def _image(extension: str, value: Any) -> bytes:
    pillow = extras.imported("PIL.Image")
    if not isinstance(value, pillow.Image):
        pixels = np.asarray(value)
        if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
            pixels = np.rint(pixels * 255).astype(np.uint8)
        if pixels.dtype != np.uint8:
            raise TypeError("an image's pixels must be uint8, or floats from 0 to 1")
        value = pillow.fromarray(pixels)
    format = pillow.registered_extensions()[f".{extension}"]
    return _saved(lambda file: value.save(file, format, quality=_JPEG_QUALITY))


def _member(field: str, value: Any) -> tuple[str, bytes]:
    """Return a field's name and bytes. A name that tells no encoding gains an extension."""
    stem, _, extension = field.lower().rpartition(".")
    if isinstance(value, bytes | bytearray):
        return field, bytes(value)
    if extension == "gz" and stem:
        name, data = _member(field[:-3], value)
        return f"{name}.gz", gzip.compress(data, mtime=0)
    if extension in ("json", "jsn"):
        return field, as_json(value)
    if extension in ("mp", "msg", "msgpack"):
        return field, msgspec.msgpack.encode(value)
    if isinstance(value, str):
        return field, value.encode()
    if extension in ("cls", "cls2") and isinstance(value, int | np.integer):
        return field, b"%d" % int(value)
    if extension == "npy":
        return field, _saved(lambda file: np.save(file, unmasked(value), allow_pickle=False))
    if extension == "npz":
        return field, _saved(lambda file: np.savez(file, **value))
    if features.looks_like_media(value) and value["bytes"] is not None:
        if suffix := re.search(r"\.\w+$", value["path"] or ""):
            return field + suffix[0], value["bytes"]
        found = extension not in MEDIA and _SIGNATURES.match(value["bytes"])
        return f"{field}.{found.lastgroup}" if found else field, value["bytes"]
    if extension in images.EXTENSIONS and value is not None:
        return field, _image(extension, value)
    if images.is_pillow(value):
        return _member(f"{field}.png", value)
    return _member(f"{field}.npy" if getattr(value, "ndim", 0) else f"{field}.json", value)


class TarWriter(Writer):
    end_bytes = 2 * BLOCK
    _last_key: str | None = None

    def encode(self, record: Any, number: int) -> Encoded:
        fields = dict(fields_of(record, "tar"))
        key = str(fields.pop("__key__", f"{number:09}"))
        if _BAD_KEY.search(key) or key == self._last_key:
            raise ValueError(
                f"the key {key!r} would not read back as a sample of its own: it must be a "
                "relative path with no dot in its last part, and differ from the key before"
            )
        members = by_field(_member, fields)
        names = {name.lower() for name, _ in members}
        if not names or len(names) < len(members) or any(re.search(r"[/\0]|^$", n) for n in names):
            raise ValueError(f"a sample needs fields with distinct names and no slash: {[*fields]}")
        parts = []
        for name, data in members:
            header = tarfile.TarInfo(f"{key}.{name}")
            header.size = len(data)
            parts += [header.tobuf(tarfile.PAX_FORMAT, "utf-8"), data, bytes(-len(data) % BLOCK)]
        self._last_key, content = key, b"".join(parts)
        return Encoded(content, len(content))
