"""`concat`."""

import pytest

import loader
from support import (
    all_ids,
    assert_reads_and_resumes,
    consume,
    flat,
    id_of,
    on_ranks,
    resumed,
    saved,
    write_shards,
)


@pytest.fixture
def parts(tmp_path):
    paths = write_shards(tmp_path, "parquet", [9, 8, 0, 7, 6])
    return [loader.read(some).map(id_of) for some in (paths[:2], paths[2], paths[3:])]


def test_streams_come_in_turn_and_resume_at_any_record(parts):
    stream = loader.concat(parts)
    assert_reads_and_resumes(stream, all_ids([9, 8, 0, 7, 6]))
    assert stream.stats()["sources"] == [17, 0, 13]
    shuffled = stream.shuffle(buffer_size=4).repeat(2)
    assert_reads_and_resumes(shuffled, list(shuffled))


def test_a_stream_is_opened_only_in_its_turn():
    calls = []

    def generate(name):
        calls.append(name)
        yield from [name] * 3

    stream = loader.concat(loader.Stream.from_generator(generate, {"name": n}) for n in "abc")
    assert consume(stream, 4) == list("aaab") and calls == ["a", "b"]
    assert consume(resumed(stream, saved(stream)), 1) == ["b"] and calls == ["a", "b", "b"]


def test_consumers_share_each_stream(parts, light_workers):
    shares = [list(rank) for rank in on_ranks(loader.concat(parts).parallel(2), 2)]
    assert sorted(flat(shares)) == all_ids([9, 8, 0, 7, 6])
    assert all(share[0] < 2000 < share[-1] for share in shares)


def test_take_and_skip_select_the_same_records_on_every_layout(parts):
    stream, every = loader.concat(parts), all_ids([9, 8, 0, 7, 6])
    assert sorted(flat(on_ranks(stream.take(20), 3))) == every[:20]
    with pytest.warns(UserWarning, match="follows concat"):
        assert sorted(flat(on_ranks(stream.skip(20), 3))) == every[20:]


def test_what_it_refuses(parts):
    with pytest.raises(ValueError, match="stream 0 is endless"):
        loader.concat([parts[0].repeat(), parts[2]])
    with pytest.raises(TypeError, match="concat takes a list of streams"):
        loader.concat(parts[0])
    consume(stream := loader.concat(parts), 3)
    with pytest.raises(loader.StateError, match=r"distribute\(partitions=\)"):
        stream.distribute(0, 2).load_state_dict([saved(stream)])
