"""Fields that can be far larger than their bytes, or claim to be: gzip, npy and npz."""

import gzip
import io
import math
import zipfile
from typing import Any

import numpy as np

from loader.decoders.faults import NotDamage


def check_size(nbytes: int, max_bytes: int) -> None:
    if nbytes > max_bytes:
        raise ValueError(f"it decodes to over max_decoded_bytes ({max_bytes})")


def inflated(data: bytes, max_bytes: int) -> bytes:
    with gzip.open(io.BytesIO(data)) as file, io.BytesIO() as output:
        while output.write(file.read(1 << 20)):
            check_size(output.tell(), max_bytes)
        return output.getvalue()


def npy(data: bytes, allow_pickle: bool) -> Any:
    file, npy = io.BytesIO(data), np.lib.format
    version, _ = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject and not allow_pickle:
        raise NotDamage("an array of objects is a pickle, and needs allow_pickle=True")
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError(f"it is too short for its shape, {shape}")
    file.seek(0)
    return npy.read_array(file, allow_pickle=allow_pickle)


def npz(data: bytes, allow_pickle: bool, max_bytes: int) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), max_bytes)
        arrays = {}
        for member in archive.infolist():
            with archive.open(member) as file:
                content = file.read(member.file_size)
            is_array = content.startswith(np.lib.format.MAGIC_PREFIX)
            name = member.filename.removesuffix(".npy")
            arrays[name] = npy(content, allow_pickle) if is_array else content
        return arrays
