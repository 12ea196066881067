"""What `pack(split=False)`, `batch_by_length` and `batch_by_key` promise alike."""

import random

import pytest

import loader
from support import (
    all_ids,
    consume,
    flat,
    id_of,
    ids,
    on_ranks,
    resumed,
    saved,
    until_error,
    write_shards,
)

LENGTHS = [11, 20, 7, 16, 9]


def size_of(record):
    return 1 + id_of(record) * 7 % 5


def pack(stream, measure=size_of, buffer_size=9):
    documents = stream.map(lambda record: {"t": [id_of(record)] + [-1] * (measure(record) - 1)})
    rows = documents.pack(8, "t", split=False, buffer_size=buffer_size)
    return rows.map(lambda row: [n for n in row["t"].tolist() if n >= 0])


def batch_by_length(stream, measure=size_of, buffer_size=9):
    return stream.batch_by_length(measure, 8, buffer_size=buffer_size, collate=ids)


def batch_by_key(stream, measure=size_of, buffer_size=9):
    return stream.batch_by_key(measure, 2, buffer_size=buffer_size, collate=ids)


pytestmark = pytest.mark.parametrize("stage", [pack, batch_by_length, batch_by_key])


@pytest.fixture
def records(tmp_path):
    write_shards(tmp_path, "jsonl", LENGTHS)
    return loader.read(tmp_path)


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "tar"])
def test_states_and_resumes_do_not_depend_on_chunks(stage, kind, tmp_path, recut, light_workers):
    write_shards(tmp_path, kind, LENGTHS)
    stream = stage(loader.read(tmp_path).shuffle(buffer_size=4))
    if kind == "jsonl":
        stream = stream.shuffle(buffer_size=3).repeat(2).parallel(2)
    expected, states = zip(*[(each, saved(stream)) for each in stream], strict=True)
    assert sorted(flat(expected)) == sorted(all_ids(LENGTHS) * (2 if kind == "jsonl" else 1))
    for stop in [*random.Random(0).sample(range(len(states)), 3), len(states) - 1]:
        recut(stop)
        rest = [(each, saved(stream)) for each in resumed(stream, states[stop])]
        assert rest == list(zip(expected, states, strict=True))[stop + 1 :]


@pytest.mark.filterwarnings("ignore:.*nothing left")
@pytest.mark.parametrize("steps", [1, 6, 99])
def test_it_moves_to_another_layout(stage, steps, records, light_workers):
    stream = stage(records)
    old = on_ranks(stream.parallel(2), 2)
    seen = flat(consume(rank, steps) for rank in old)
    seen += flat(resumed(rank, list(map(saved, old))) for rank in on_ranks(stream, 3))
    assert sorted(flat(seen)) == all_ids(LENGTHS)


def test_it_shows_in_stats(stage, records):
    count = len(list(stream := stage(records)))
    assert (stage.__name__, count) in [each[:2] for each in stream.stats().stages]


@pytest.mark.parametrize("is_above", [True, False])
def test_a_resume_after_an_error_gives_the_undisturbed_order(stage, is_above, records):
    def failing(record):
        return 1 // (id_of(record) != 1013) and size_of(record)

    disturbed = stage(records.filter(failing), size_of) if is_above else stage(records, failing)
    sound = stage(records.filter(size_of)) if is_above else stage(records)
    before, error = until_error(disturbed, ZeroDivisionError)
    assert before and "001.jsonl, line 14" in error.__notes__[0]
    assert before + list(resumed(sound, saved(disturbed))) == list(sound)


def test_other_input_other_measures_and_another_buffer_are_refused(stage, records):
    consume(stream := stage(records.filter(bool)), 1)
    for changed in [
        stage(records.filter(lambda record: record["id"] != 1)),
        stage(records.filter(bool), lambda record: 3),
    ]:
        batches, error = until_error(resumed(changed, saved(stream)), loader.StateError)
        assert batches == [] and "not deterministic" in str(error)
    with pytest.raises(loader.StateError, match=r"buffer_size changed from \(9\) to \(8\)"):
        stage(records.filter(bool), buffer_size=8).load_state_dict(saved(stream))
