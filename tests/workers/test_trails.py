"""Each part of a trail leaves a worker once, and is forgotten on both sides together."""

import loader
from loader.runtime.iterators import chunks_of
from loader.stages.parts import pacing
from loader.workers.trails import Receiver, Sender
from support import write_shards


def test_trails_arrive_whole_at_a_level_cost(tmp_path, monkeypatch):
    write_shards(tmp_path, "jsonl", [3000] * 4)
    monkeypatch.setattr(pacing, "CHUNK_RECORDS", 5)
    stream = loader.read(tmp_path).map(dict).shuffle(buffer_size=500).map(dict)
    sender, receiver, sizes, held = Sender(), Receiver(), [], []
    for chunk in chunks_of(stream._plan):
        packed = sender.pack(chunk.trail)
        arrived, last = receiver.unpack(packed), len(chunk) - 1
        for question in ("after", "origin", "progress"):
            assert getattr(arrived, question)(last) == getattr(chunk.trail, question)(last)
        sizes.append(len(packed.pickled))
        held.append(len(receiver))
    assert sorted(sizes)[len(sizes) // 2] < 2000
    assert max(held[len(held) // 2 :]) < 1.5 * max(held[: len(held) // 4])
