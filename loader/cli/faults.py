"""Finding every fault of one shard."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, cast

from loader.api.stream import Stream
from loader.decoders import image_files
from loader.errors import FormatError, LoaderError
from loader.formats.example_parser import ExampleParser
from loader.plan import Context, Stage
from loader.shards.source import Files
from loader.stages.decode import Decode
from loader.stats.tally import Tally

Note = Callable[[LoaderError], None]


class _Noting(Tally):
    """Readers tell their tally of all the damage that they get past."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note

    def skip(self, damage: FormatError, count: int = 1, what: str = "") -> None:
        self._note(damage)


async def scan(
    files: Files, decoding: dict[str, Any] | None, note: Note, advance: Callable[[int], None]
) -> int:
    """Read the one shard of `files`, `note` its faults, and return the count of sound records.

    `decoding` has arguments of `decode`. Unless `files` skips damage, the first fault is the last.
    """
    plan, sound = files if decoding is None else _to_faults(files, decoding), 0
    try:
        async with aclosing(plan.chunks(Context(0, tally=_Noting(note)), None)) as chunks:
            async for chunk in chunks:
                advance(len(chunk))
                if decoding is None:
                    sound += len(chunk)
                    continue
                for index, faults in enumerate(chunk.rows()):
                    sound += not faults
                    for fault in faults:
                        place = f"{files.shards[0].address.name}, "
                        origin = fault.position or chunk.trail.origin(index).removeprefix(place)
                        note(FormatError(fault.cause, position=origin))
                        if not files.skips_damage:
                            return sound
    except LoaderError as error:
        note(error)
    return sound


def _to_faults(files: Files, decoding: dict[str, Any]) -> Stage:
    """Return a plan that gives, in place of each record, the list of its faults."""
    step = cast(Decode, Stream(files).decode(on_error="raise", **decoding)._plan)
    function = partial(_faults_in, step.call.function)
    return replace(step, call=replace(step.call, function=function))


def _faults_in(decode: Callable[[Any], Any], given: Any) -> list[FormatError]:
    record, features, bits = given
    faults = []
    try:
        for part in _images_in(record) if isinstance(record, bytes) else _fields_of(record):
            try:
                decode((part, features, bits))
            except FormatError as error:
                faults.append(FormatError(error.cause, position=error.position))
    except FormatError as error:
        faults.append(FormatError(error.cause))
    return faults


def _fields_of(record: Any) -> Iterator[dict[str, Any]]:
    """Each field is decoded alone, so that one bad field does not hide the next."""
    if isinstance(record, Mapping):
        for name, value in record.items():
            yield {"__key__": record.get("__key__"), name: value}


def _images_in(example: bytes) -> Iterator[dict[str, Any]]:
    """A feature's name need not tell its kind, so images are known by their first bytes."""
    for name, values in ExampleParser(None)(example).items():
        for value in values if isinstance(values, list) else ():
            if isinstance(value, bytes) and image_files.is_image(value):
                yield {name: {"bytes": value, "path": None}}
