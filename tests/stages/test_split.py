"""`split`, and the warning for a `take` and a `skip` that stand in for it."""

import numpy as np
import pytest

import loader
from support import assert_reads_and_resumes, flat, ids, on_ranks, resumed, saved, write_shards


def members(keys, **options):
    return list(loader.from_items(keys).split([0.5, 0.5], key=lambda key: key, **options)[0])


def test_the_parts_have_their_fractions_and_every_record_once():
    parts = [list(s) for s in loader.from_items(range(9000)).split([0.7, 0, 0.2, 0.1], key=str)]
    assert [len(part) / 9000 for part in parts] == pytest.approx([0.7, 0, 0.2, 0.1], abs=0.02)
    assert sorted(flat(parts)) == list(range(9000))


@pytest.mark.parametrize("key", ["id", lambda row: row["id"]])
def test_a_part_can_be_split_again(key):
    rest = loader.from_items([{"id": n} for n in range(800)]).split([0.5, 0.5], key="id")[0]
    for expected in (200, 100):
        rest, held_out = loader.concat([rest]).split([0.5, 0.5], key=key)
        assert [rest.count(), held_out.count()] == pytest.approx([expected] * 2, rel=0.25)


def test_the_hash_never_changes():
    assert members(range(12)) == [0, 2, 5, 8, 11]
    assert members("abcdefghijkl") == list("achijkl")
    assert members(range(12), seed=1) != members(range(12))
    whole = loader.from_items(range(12)).split([1], key=int)[0]
    assert list(whole.split([0.5, 0.5], key=int)[0]) == [4, 5, 6, 8, 9, 10, 11]


def test_a_record_keeps_its_part_in_any_format_arrangement_order_and_layout(
    tmp_path, light_workers
):
    found = []
    for kind, lengths, step in [
        ("jsonl", [90], 0),
        ("parquet", [30] * 3, 30),
        ("csv", [9] * 10, 9),
    ]:
        (folder := tmp_path / kind).mkdir()
        stream = loader.read(write_shards(folder, kind, lengths, step)).shuffle()
        held_out = stream.split([0.8, 0.2], key="id")[1].parallel(2)
        found.append(sorted(flat(map(ids, on_ranks(held_out, 2, epoch=len(lengths))))))
    assert found[0] == found[1] == found[2] and 5 < len(found[0]) < 35


def test_equal_keys_of_unlike_types_go_together():
    for kind in (float, np.int32, np.float64):
        assert members([kind(n) for n in range(30)]) == members(range(30))
    assert members([str(n).encode() for n in range(30)]) == [
        text.encode() for text in members([str(n) for n in range(30)])
    ]
    assert len(members([np.arange(n) for n in range(30)])) == len(
        members([[*range(n)] for n in range(30)])
    )


def test_tar_samples_split_by_their_key_and_resume_only_into_the_same_part(tmp_path):
    first, second = loader.read(write_shards(tmp_path, "tar", [12])).split([0.5, 0.5])
    assert [s["__key__"] for s in first] == members([str(n) for n in range(12)])
    assert_reads_and_resumes(first, list(first))
    with pytest.raises(loader.StateError, match="split's bounds changed"):
        resumed(second, saved(first))


def test_bad_input():
    rows = loader.from_items([{"id": 1, "thing": object()}])
    for fractions in ([0.5, 0.4], [80, 20], [], [1.5, -0.5]):
        with pytest.raises(ValueError, match="fraction"):
            rows.split(fractions)
    with pytest.raises(KeyError, match=r"(?s)no field '__key__' to split by.*id, thing.*item 0"):
        list(rows.split([1])[0])
    with pytest.raises(TypeError, match=r"(?s)object cannot be a key.*item 0"):
        list(rows.split([1], key="thing")[0])


def test_take_and_skip_after_shuffling_one_stream_warn():
    stream = loader.from_items(range(99))
    stream.take(9), stream.skip(9), stream.shuffle().skip(7).take(7)
    shuffled = stream.shuffle()
    shuffled.map(str).take(9), shuffled.skip(50)
    with pytest.warns(UserWarning, match=r"leak into training. Use split\(\)") as caught:
        shuffled.skip(9)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=r"take\(7\) and skip\(7\)"):
        stream.shuffle().take(7)
