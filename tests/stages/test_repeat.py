"""An endless `repeat` among several consumers."""

import warnings

import pytest

import loader
from support import all_ids, consume, flat, ids, on_ranks, write_shards

LOPSIDED = [2000, 200, 20, 20]


@pytest.mark.parametrize("rank", [0, 3, 50, 99])
def test_it_ends_on_no_rank_however_few_the_records(rank):
    few = loader.from_items(range(2))
    sparse = loader.from_items(range(300)).filter(lambda n: n == 7)
    for stream in (few.repeat(), sparse.repeat(), loader.mix([few.repeat(), sparse.repeat()])):
        assert len(consume(stream.distribute(rank, 100), 2)) == 2


def test_an_empty_stream_still_ends():
    assert (
        list(loader.from_items(range(9)).filter(lambda n: n < 0).repeat().distribute(1, 999)) == []
    )


def test_a_share_that_can_never_give_a_record_says_why(light_workers):
    stream = loader.from_items(range(9)).batch(8, drop_last=True).repeat()
    with pytest.raises(loader.LoaderError, match="Repeat before that stage"):
        list(stream.distribute(0, 2))
    with pytest.warns(UserWarning, match="worker 1 has had nothing"):
        assert (
            len(consume(loader.from_items(range(9)).shuffle().take(1).repeat().parallel(2), 9)) == 9
        )


def an_epochs_worth(stream):
    return flat(ids(consume(rank, sum(LOPSIDED) // 4)) for rank in on_ranks(stream, 4))


@pytest.mark.parametrize("is_listed", [True, False])
def test_uneven_shares_warn_and_the_remedy_works(site, is_listed):
    paths = write_shards(site.folder, "jsonl", LOPSIDED, step=10_000)
    stream = loader.read(paths if is_listed else [site.url(path.name) for path in paths]).repeat()
    with pytest.warns(UserWarning, match=r"uneven.* reshard\(4\)"):
        assert len(set(an_epochs_worth(stream))) < 1500
    seen = set(an_epochs_worth(stream.reshard(4)))
    assert len(seen) > 0.97 * sum(LOPSIDED) and seen <= set(all_ids(LOPSIDED, 10_000))


def test_uneven_workers_warn_too_but_a_finite_repeat_does_not(tmp_path, light_workers):
    write_shards(tmp_path, "jsonl", LOPSIDED, step=10_000)
    with pytest.warns(UserWarning, match="uneven"):
        consume(loader.read(tmp_path).repeat().parallel(4), 1)
    with warnings.catch_warnings(action="error"):
        assert len(flat(on_ranks(loader.read(tmp_path).repeat(2), 4))) == 2 * sum(LOPSIDED)
