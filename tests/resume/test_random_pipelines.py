"""Promises 2 and 3 over random pipelines, chunk cuts and chains of stops."""

import asyncio
import json
import random
import zlib
from collections import Counter

import pytest

import loader
from support import COMPRESS, KINDS, SEEDS, consume, id_of, plain, resumed, saved, write

PICTURE = b"P5 6 6 255 " + bytes(range(36))


def number(value):
    """Something to filter on, whatever the stages before have made of a record."""
    value = plain(value)
    if isinstance(value, dict):
        value = {name: item for name, item in value.items() if name != "__url__"}
    return zlib.crc32(repr(value).encode())


async def later(value):
    await asyncio.sleep(0)
    return number(value)


async def twice_later(value):
    for copy in range(number(value) % 3):
        await asyncio.sleep(0)
        yield (copy, number(value))


def document(value):
    tokens = [number(value) % 1000] * (number(value) % 9)
    return {"tokens": tokens, "labels": [-token for token in tokens]}


def unless_third(value):
    return 1 // (number(value) % 3) + number(value)


def link(value):
    """The file of every fourth is missing, and that of the next is no image."""
    return {"number": number(value), "name": f"{number(value) % 4}.pgm"}


def write_pictures(folder):
    folder.mkdir()
    for name, data in {"1.pgm": b"", "2.pgm": PICTURE, "3.pgm": PICTURE}.items():
        (folder / name).write_bytes(data)
    return folder


def random_stage(rng, pictures):
    """A function that adds a stage to a stream. Its second argument picks the tuning."""
    small, seed = rng.choice([1, 2, 3, 7]), rng.randrange(100)
    size, drop = rng.choice([1, 2, 5, 20, 60, 1000]), rng.random() < 0.3

    def calls(tuning):
        return tuning.choice([None, None, 1, 3, loader.AUTOTUNE])

    def shuffle(s, _):
        return s.shuffle(buffer_size=size, seed=seed, max_buffer_input_shards=small)

    def fetch(s, t):
        concurrency = t.choice([1, 3, loader.AUTOTUNE])
        options = {"base": pictures, "concurrency": concurrency, "on_error": "skip"}
        return s.map(link).fetch("name", "pgm", **options)

    def decode(s, t):
        image = loader.Image("l8", size=2, crop="random", flip=True, seed=seed)
        return fetch(s, t).decode(image, on_error="skip", num_parallel_calls=calls(t))

    return rng.choice(
        [
            fetch,
            decode,
            lambda s, t: s.map(unless_third, on_error="skip", num_parallel_calls=calls(t)),
            shuffle,
            shuffle,
            shuffle,
            lambda s, t: s.map(number, num_parallel_calls=calls(t)),
            lambda s, t: s.map(later, num_parallel_calls=calls(t)),
            lambda s, t: s.map(
                lambda r, g: number(r) + int(g.integers(1000)),
                with_rng=True,
                seed=seed,
                num_parallel_calls=calls(t),
            ),
            lambda s, t: s.map(number).map(
                lambda b: b[1:] + b[0], batched=True, batch_size=7, num_parallel_calls=calls(t)
            ),
            lambda s, _: s.filter(lambda r: number(r) % 3),
            lambda s, _: s.flat_map(lambda r: [number(r) + i for i in range(number(r) % 4)]),
            lambda s, _: s.flat_map(twice_later),
            lambda s, _: s.batch(small, drop_last=drop),
            lambda s, _: s.map(document).batch(small, pad=0),
            lambda s, _: s.map(document).pack(
                7, ["tokens", "labels"], split=drop, buffer_size=size
            ),
            lambda s, _: s.batch_by_length(
                lambda r: number(r) % 9, 12, buffer_size=size, collate=list
            ),
            lambda s, _: s.batch_by_key(
                lambda r: number(r) % 4, small, buffer_size=size, collate=list
            ),
            lambda s, _: s.split([0.3, 0.7], key=number, seed=seed)[1],
            lambda s, _: s.take(20 * small),
            lambda s, _: s.skip(small),
            lambda s, _: s.repeat(2),
            lambda s, _: s.repeat().take(150),
            lambda s, t: s.prefetch(t.choice([1, 4, 100])),
        ]
    )


JOINS = (
    lambda a, b: loader.mix([a, b], stop="all"),
    lambda a, b: loader.mix({"a": a, "b": b}, stop="all"),
    lambda a, b: loader.concat([a, b]),
)


def random_pipeline(rng, site):
    """A function that builds the same pipeline anew, tuned and served differently each time."""
    kind = rng.choice([*KINDS, "parquet", "tar", "items"])
    suffixes = [*COMPRESS, "zip", "zip"]
    suffix = "" if kind == "parquet" or rng.random() < 0.6 else "." + rng.choice(suffixes)
    lengths = [rng.choice([0, 1, 4, 15, 30, 45]) for _ in range(rng.randint(1, 6))]
    names = [f"{i}.{kind}{suffix}" for i in range(len(lengths))]
    if kind != "items":
        for i, (name, length) in enumerate(zip(names, lengths, strict=True)):
            write(site.folder / name, range(100 * i, 100 * i + length))
    mode = rng.choice([None, None, None, "ok", "ok", "reset-once", "503", "redirect", "chunked"])
    urls = [site.url(name, mode) if mode else site.folder / name for name in names]
    order = {
        "cycle_length": rng.choice([None, None, 1, 2, 4]),
        "block_length": rng.choice([1, 1, 3]),
    }
    pictures = write_pictures(site.folder / "pictures")
    stages = [random_stage(rng, pictures) for _ in range(rng.randint(1, 5))]
    epoch = rng.randrange(3)
    join = rng.choice([None] * 7 + list(JOINS))
    partitions = rng.choice([None] * 5 + [2])

    def build():
        if kind == "items":
            stream = loader.from_items(range(sum(lengths)))
        else:
            stream = loader.read(
                urls,
                **order,
                num_parallel_calls=rng.choice([None, 1, 2]),
                buffer_output_elements=rng.choice([None, 1, 50]),
                prefetch_input_elements=rng.choice([None, 0, 5]),
                max_buffer_bytes=rng.choice([1 if mode != "chunked" else 1 << 20, 1 << 28]),
                cache=rng.choice([None, None, site.folder / "cache"]),
            )
        if join:
            stream = join(stream, stream.skip(1))
        for stage in stages:
            stream = stage(stream, rng)
        stream = stream.distribute(0, 1, partitions=partitions)
        stream.set_epoch(epoch)
        return stream

    return build


@pytest.mark.filterwarnings("ignore:.*(by stride|are uneven|cannot be dealt|skips the record)")
@pytest.mark.parametrize("seed", range(120 * SEEDS))
def test_a_chain_of_stops_gives_the_uninterrupted_order(seed, site, recut, crowded):
    rng = random.Random(seed)
    build = random_pipeline(rng, site)
    reference, expected, states = build(), [], {}
    states[0] = saved(reference)
    for record in reference:
        expected.append(plain(record))
        states[len(expected)] = saved(reference)

    total = len(expected)
    stops = {rng.choice([0, 1, 2]), rng.randint(0, total), rng.randint(0, total), total - 1, total}
    got, state = [], states[0]
    for stop in sorted(stop for stop in stops if 0 <= stop <= total):
        recut(rng.random())
        stream = resumed(build(), state)
        assert saved(stream) == state
        got += plain(consume(stream, stop - len(got), use_async=rng.random() < 0.5))
        assert got == expected[:stop]
        state = saved(stream)
        assert state == states[stop]
        assert len(json.dumps(state)) < 8192
    assert list(resumed(build(), state)) == []


@pytest.mark.parametrize("seed", range(30))
def test_shuffling_and_interleaving_give_every_record_once(seed, tmp_path, recut):
    rng = random.Random(seed)
    recut(seed)
    lengths = [rng.randrange(60) for _ in range(rng.randint(1, 14))]
    paths = [
        write(tmp_path / f"{i}.{rng.choice(KINDS)}", range(100 * i, 100 * i + length))
        for i, length in enumerate(lengths)
    ]
    stream = loader.read(paths, block_length=rng.randint(1, 4), deterministic=seed % 2 == 0)
    stream = stream.shuffle(buffer_size=rng.choice([1, 9, 50, 5000]), seed=seed)
    expected = Counter(100 * i + j for i, length in enumerate(lengths) for j in range(length))
    assert Counter(map(id_of, stream)) == expected
