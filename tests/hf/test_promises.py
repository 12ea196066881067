"""What `loader.hf` promises beyond giving the same rows: states, sounds and refusals."""

import inspect
import json
import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from both_sides import assert_resumes, datasets, load, source, write_shards

import loader
import loader.hf as hf
from clips import by_soundfile, noise
from support import parquet_bytes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


def shuffled(data):
    rows = source(hf, data).shuffle(seed=1, buffer_size=8)
    return rows.map(lambda b: {"n": [len(b["id"])] * len(b["id"])}, batched=True, batch_size=5)


def test_it_resumes_through_a_shuffle_and_a_batched_map(data):
    assert_resumes(lambda: shuffled(data), range(0, 34, 3))


def test_a_state_serves_one_iteration_of_its_own_epoch(data):
    first, second, third = (shuffled(data) for _ in range(3))
    epoch_0 = list(first)
    first.set_epoch(1)
    epoch_1 = list(first)
    assert epoch_0 != epoch_1 and len(next(first.iter(4))["id"]) == 4
    second.load_state_dict(first.state_dict())
    assert list(second) == epoch_1[4:] and list(second) == epoch_1
    third.set_epoch(0)
    third.load_state_dict(first.state_dict())
    assert list(third) == epoch_0
    third.set_epoch(1)
    assert list(pickle.loads(pickle.dumps(third))) == list(third) == epoch_1[4:]


def test_the_state_of_another_share_or_library_is_refused(data):
    rows, split = source(hf, data), hf.distributed.split_dataset_by_node
    for size in (2, 4):
        with pytest.raises(loader.StateError):
            split(rows, 0, size).load_state_dict(split(rows, 1, size).state_dict())
    with pytest.raises(loader.StateError, match="datasets"):
        rows.load_state_dict(source(datasets, data).state_dict())


def test_a_shuffle_is_the_same_in_each_pass_and_for_take_and_skip(data):
    rows = source(hf, data).shuffle(seed=2, buffer_size=10)
    whole = list(rows)
    assert whole != list(source(hf, data)) and [*rows.take(5), *rows.skip(5)] == whole
    assert list(rows.take(5).repeat(2)) == whole[:5] * 2


def test_the_stream_beneath(data):
    rows = shuffled(data)
    assert isinstance(rows.stream, loader.Stream) and list(rows.stream) == rows.to_list()
    shares = [list(rows.stream.distribute(rank, 2)) for rank in range(2)]
    assert sorted(row["id"] for share in shares for row in share) == sorted(rows["id"])
    assert next(iter(rows.with_format("numpy").stream))["tokens"].dtype == np.int64


@pytest.mark.parametrize("format", [None, "numpy"])
def test_the_stream_beneath_shares_the_state_of_its_data_set(data, format):
    def ids(rows, count=None):
        return [int(row["id"]) for row in islice(rows, count)]

    first, second, third = (shuffled(data).with_format(format) for _ in range(3))
    whole = ids(first)
    assert ids(first, 7) == whole[:7]
    second.load_state_dict(first.state_dict())
    assert ids(second.stream, 5) == whole[7:12]
    assert second.state_dict() == second.stream.state_dict()
    third.load_state_dict(second.state_dict())
    assert ids(third.stream) == whole[12:] and ids(third) == whole
    assert ids(third, 7) == whole[:7] and third.state_dict() == first.state_dict()


def test_ranks_share_the_whole_rows_of_columns_side_by_side(data):
    left, right = source(hf, data).select_columns("id"), source(hf, data).select_columns("x")
    rows = hf.concatenate_datasets([left.take(20), right.skip(2)], axis=1)
    whole = list(rows)
    assert len(whole) == 31 and whole[0] == {"id": 0, "x": 0.5} and whole[-1]["id"] is None
    assert [list(rows.stream.distribute(rank, 2)) for rank in (0, 1)] == [whole[::2], whole[1::2]]
    assert_resumes(lambda: rows.with_format(), range(32))


def test_runs_of_a_column_go_on_across_shards(data):
    def runs(library):
        rows = source(library, data).map(lambda row, n: {"run": n // 5}, with_indices=True)
        return rows.batch(by_column="run")

    assert list(runs(hf)) == list(runs(datasets))
    assert_resumes(lambda: runs(hf), range(8))


def test_a_hub_data_set_and_its_slices(hub):
    table = parquet_bytes(pa.table({"id": [1, 2, 3]}))
    hub.push("owner/name", {"data/train.parquet": table, "data/test.parquet": table})
    splits = hf.load_dataset("owner/name", streaming=True)
    assert splits.column_names == {"train": ["id"], "test": ["id"]}
    rows = hf.load_dataset("owner/name", split="train[1:]+test", streaming=True)
    assert list(rows["id"]) == [2, 3, 1, 2, 3]


def test_a_remote_shard_may_not_name_a_local_file(site):
    rows = {"image": [{"bytes": None, "path": __file__}]}
    features = datasets.Features(image=datasets.Image())
    (site.folder / "a.parquet").write_bytes(parquet_bytes(pa.table(rows, features.arrow_schema)))
    with pytest.raises(Exception, match="local shards alone"):
        list(load(hf, "parquet", site.url("a.parquet")))


def test_sounds(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(by_soundfile(noise(800, 2), rate=8000))
    rows = hf.Dataset.from_dict({"audio": [str(path)]}).to_iterable_dataset()
    rows = rows.cast_column("audio", hf.Audio())
    [sound] = rows.with_format("torch")["audio"]
    channels = sound.get_all_samples().data.numpy()
    assert channels.shape == (2, 800) and sound["sampling_rate"] == 8000
    assert np.array_equal(sound["array"], channels.mean(axis=0))
    [sound] = rows.filter(bool).cast_column("audio", hf.Audio(sampling_rate=16000))["audio"]
    assert sound["array"].shape == (1600,) and sound["sampling_rate"] == 16000


def sound_of(samples, rate, **options):
    rows = {"audio": [by_soundfile(samples, subtype="FLOAT", rate=rate)]}
    [sound] = hf.IterableDataset.from_dict(rows).cast_column("audio", hf.Audio(**options))["audio"]
    return sound


def test_sounds_are_mixed_and_resampled_as_by_torchcodec():
    """The gains and the resampled values are those of `datasets` 5.2 with torchcodec 0.10."""
    stereo = noise(100, 2)
    mixed = sound_of(stereo, 8000, num_channels=1)["array"]
    np.testing.assert_allclose(mixed, stereo.sum(axis=1) / 2**0.5, atol=1e-7)
    doubled = sound_of(stereo[:, :1], 8000, num_channels=2).get_all_samples().data
    np.testing.assert_allclose(doubled, [stereo[:, 0] / 2**0.5] * 2, atol=1e-7)
    click = np.eye(301, 1, -150, np.float32)
    resampled = sound_of(click, 48000, sampling_rate=16000)["array"]
    assert len(resampled) == 100
    np.testing.assert_allclose(
        resampled[48:53], [-0.00935, 0.00983, 0.32334, 0.00983, -0.00935], atol=1e-5
    )


def test_an_empty_sound_and_an_absurd_rate():
    assert sound_of(noise(0), 8000, sampling_rate=16000, num_channels=2)["array"].shape == (0,)
    with pytest.raises(ValueError, match="too far from 16,000 Hz"):
        sound_of(noise(9), 1, sampling_rate=16000)["array"]


def test_class_labels():
    for library in (datasets, hf):
        label = library.ClassLabel(names=["cat", "dog"])
        assert label.str2int(["dog", "0"]) == [1, 0] and label.int2str(1) == "dog"
        for call, stranger in (label.str2int, "fox"), (label.int2str, 2):
            with pytest.raises(ValueError):
                call(stranger)


def pairs():
    for name in ("IterableDataset", "IterableDatasetDict"):
        for method in vars(theirs := getattr(datasets, name)):
            if not method.startswith("_"):
                yield getattr(theirs, method), getattr(getattr(hf, name), method)
    for name in ("load_dataset", "interleave_datasets", "concatenate_datasets", "Image", "Audio"):
        yield getattr(datasets, name), getattr(hf, name)
    yield datasets.distributed.split_dataset_by_node, hf.distributed.split_dataset_by_node


def test_each_real_method_has_its_parameters_and_defaults_or_is_refused():
    compared = 0
    for theirs, ours in pairs():
        if isinstance(theirs, property):
            assert isinstance(ours, property)
        elif ours.__doc__.startswith("Raise NotImplementedError"):
            with pytest.raises(NotImplementedError, match=f"{theirs.__name__}; ."):
                ours(None)
        else:
            wanted, found = (
                [(p.name, p.default) for p in inspect.signature(each).parameters.values()]
                for each in (theirs, ours)
            )
            # The options of a format go by keyword, and the next test has those.
            count = 4 if found[-1][0] == "options" else None
            assert found[:count] == wanted[:count], theirs
            compared += 1
    assert compared > 40


@pytest.mark.parametrize("builder", ["csv", "json", "parquet", "text"])
def test_no_option_of_load_dataset_or_of_a_format_is_ignored(data, builder):
    module = getattr(datasets.packaged_modules, builder)
    config = getattr(module, f"{builder.title()}Config")
    names = {*inspect.signature(config).parameters, *inspect.signature(hf.load_dataset).parameters}
    names -= {"path", "data_files", "split", "streaming", "config_kwargs"}
    names -= {"cache_dir", "name", "revision", "token"}  # Local streams have no use for these.
    for name in sorted(names):
        with pytest.raises((NotImplementedError, TypeError, ValueError)):
            load(hf, builder, str(data / "0.parquet"), **{name: object()})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: hf.load_dataset("json", data_files="x"), "streaming=False.*loader.load_dataset"),
        (lambda d: load(hf, "text", "x", sample_by="document"), "sample_by.*from_generator"),
        (lambda d: d.with_format("jax"), "jax.*numpy"),
        (lambda d: list(d.cast_column("text", hf.Video())), r"Video.*decode\(False\)"),
        (lambda d: hf.Audio(stream_index=1), "stream_index"),
        (lambda d: d.batch(by_column="id", drop_last_batch=True), "drop_last_batch"),
        (lambda d: hf.interleave_datasets([d], info=d.info), "info=.*cast"),
        (lambda d: setattr(d.info, "features", None), "info.features.*cast"),
        (lambda d: d.license, "license.*DatasetCard"),
        (lambda d: hf.Dataset.from_list([]).sort, "sort.*loader.Dataset"),
        (lambda d: hf.DownloadConfig, "DownloadConfig"),
    ],
)
def test_a_refusal_names_the_nearest_thing(data, call, words):
    with pytest.raises((NotImplementedError, AttributeError), match=words):
        call(source(hf, data))


def test_mistakes_are_errors(data):
    rows = source(hf, data)
    with pytest.raises(ValueError, match="remove_columns"):
        list(rows.map(lambda batch: {"n": [1]}, batched=True))
    with pytest.raises(ValueError, match="cannot be aligned"):
        hf.concatenate_datasets([rows, rows.cast_column("id", hf.Value("string"))])
    with pytest.raises(ValueError, match=r"lacks the columns \['text'"):
        source(hf, data, features=hf.Features(id=hf.Value("int32")))
    with pytest.raises(ValueError, match="must be as long"):
        hf.IterableDataset.from_generator(dict, gen_kwargs={"a": [1], "b": [1, 2]})
    with pytest.raises(ValueError, match="add up to 1"):
        hf.interleave_datasets([rows, rows], [1, 1])
    with pytest.raises(TypeError, match=r"no feature of loader\.hf"):
        rows.cast_column("id", datasets.Value("string"))


def test_it_imports_neither_torch_nor_datasets_and_is_seen_by_a_later_torch():
    program = """
import sys, loader.hf as datasets
rows = datasets.IterableDataset.from_dict({"n": [1, 2]}).shuffle().batch(2)
assert len(list(rows)) == 1 and not {"torch", "datasets"} & sys.modules.keys()
import torch
assert isinstance(rows, torch.utils.data.IterableDataset)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_concatenation_has_a_small_state_and_stats(data):
    rows = hf.concatenate_datasets([source(hf, data, "json")] * 20)
    rows.set_epoch(1)
    assert len(list(rows)) == rows.stream.count() == 20 * 33
    assert len(json.dumps(rows.state_dict())) < 1500 and "parse" in str(rows.stream.stats())


def test_no_order_depends_on_numpys_generator(data, monkeypatch):
    generator = np.random.default_rng(5)
    monkeypatch.delattr(np.random, "default_rng")
    rows = source(hf, data).shuffle(seed=7, buffer_size=4)
    rows.set_epoch(3)
    assert list(rows["id"])[:8] == [500, 100, 300, 1, 0, 200, 301, 400]
    first, second = (list(source(hf, data).shuffle(generator=generator)) for _ in range(2))
    assert first == second != list(source(hf, data).shuffle())


def test_the_lines_that_scripts_begin_with(data):
    hf.utils.logging.set_verbosity(30), hf.logging.set_verbosity_error(), hf.disable_progress_bars()
    assert source(hf, data).map(dict)._resolve_features().features == source(hf, data).features


def test_row_groups_have_states_of_their_own_and_their_file_is_not_written_over(tmp_path):
    pq.write_table(pa.table({"id": range(8)}), path := tmp_path / "a.parquet", row_group_size=2)
    rows = hf.load_dataset("parquet", data_files=str(path), split="train", streaming=True).reshard()
    first, second = rows.shard(2, 0), rows.shard(2, 1)
    next(iter(first))
    with pytest.raises(loader.StateError):
        second.load_state_dict(first.state_dict())
        list(second)
    with pytest.raises(ValueError, match="being read"):
        loader.write(rows.stream, path)


def test_what_a_sound_lacks_is_named():
    sound = hf.Audio().decode_example({"bytes": b"", "path": None})
    with pytest.raises(NotImplementedError, match=r"metadata.*get_all_samples"):
        _ = sound.metadata
    assert not hasattr(sound, "shape")


def test_a_column_of_an_extension_type_is_refused_in_a_table_by_name(tmp_path):
    column = pa.array([bytes(16)], pa.uuid())
    pq.write_table(pa.table({"id": column}), path := tmp_path / "a.parquet")
    rows = hf.load_dataset("parquet", data_files=str(path), split="train", streaming=True)
    with pytest.raises(NotImplementedError, match=r"arrow\.uuid.*with_format\(None\)"):
        list(rows.with_format("arrow"))
