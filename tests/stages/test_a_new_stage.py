"""A stage that holds records, written here, needs no change to the package."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

import loader
from loader.plan import Stage, Transform
from loader.records import Chunk, ListBlock
from loader.resume.replay import Replay, Replayed, Span
from support import all_ids, consume, flat, id_of, on_ranks, resumed, saved, write_shards

LENGTHS = [11, 30, 7, 16, 9, 21]


class Reversed(Replayed, frozen=True):
    window: range
    given: int

    def span(self, i):
        own = {"length": len(self.window), "given": self.given + i + 1}
        return Span(self.window.start, self.window.stop, self.window[-own["given"]], own)


@dataclass(frozen=True)
class Reverse(Transform):
    """Gives each window of `size` records backwards."""

    size: int

    signed = ("reverse", "size")

    async def chunks(self, context, start):
        replay = Replay(start, 0, start["length"]) if start else Replay(None)
        held, given = [], start["given"] if start else 0

        def window():
            nonlocal held, given
            first, rows, done = replay.count - len(held), held[: self.size], given
            held, given, stop = held[self.size :], 0, first + len(rows)
            trail = Reversed(replay.history, range(first, stop), done)
            replay.forget_before(stop)
            return [Chunk(ListBlock(rows[::-1][done:]), trail)] * (done < len(rows))

        async with self.inputs(context, replay.anchor) as inputs:
            async for chunk in inputs:
                replay.add(chunk)
                held += chunk.block.rows()
                while len(held) >= self.size:
                    for output in window():
                        yield output
        replay.end()
        for output in window():
            yield output


def reverse(stream, size):
    return stream._with(Reverse(stream._plan, size))


@pytest.fixture
def numbers(tmp_path):
    write_shards(tmp_path, "jsonl", LENGTHS)
    return loader.read(tmp_path).map(id_of)


def test_it_runs_and_shows_in_stats(numbers):
    stream, every = reverse(numbers, 4), all_ids(LENGTHS)
    assert list(stream) == flat(every[n : n + 4][::-1] for n in range(0, len(every), 4))
    assert stream.stats().stages[-1][:2] == ("reverse", len(every))


@pytest.mark.parametrize("workers", [0, 2])
def test_it_resumes_exactly(numbers, workers, light_workers, recut):
    stream = reverse(numbers, 5).shuffle(buffer_size=3).repeat(2).batch(2, collate=list)
    stream = stream.parallel(workers) if workers else stream
    expected = list(stream)
    for stop in [*range(1, len(expected), 3), len(expected)]:
        recut(stop)
        assert consume(stream, stop) + list(resumed(stream, saved(stream))) == expected


@pytest.mark.filterwarnings("ignore:.*nothing left")
def test_it_runs_in_real_workers_and_moves_to_another_layout(numbers):
    stream = reverse(numbers, 5)
    old = on_ranks(stream.parallel(2), 2)
    seen = flat(consume(rank, 7) for rank in old)
    seen += flat(resumed(rank, list(map(saved, old))) for rank in on_ranks(stream, 3))
    assert sorted(seen) == all_ids(LENGTHS)


def test_it_notices_that_its_input_has_changed(numbers):
    consume(stream := reverse(numbers.filter(lambda n: True), 5), 7)
    with pytest.raises(loader.StateError, match="not deterministic"):
        list(resumed(reverse(numbers.filter(lambda n: n != 6), 5), saved(stream)))


def test_no_module_outside_the_stages_asks_for_a_stages_class():
    import loader.tables.rows

    def names(kind):
        return {kind.__name__}.union(*map(names, kind.__subclasses__()))

    package, asking = Path(loader.__file__).parent, []
    for path in set(package.rglob("*.py")) - set(package.glob("stages/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "isinstance",
                "issubclass",
            ):
                asked = names(Stage).intersection(re.findall(r"\w+", ast.unparse(node.args[1])))
                asking += [(path.name, name) for name in asked]
    assert asking == []
