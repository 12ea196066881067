"""The benchmark's shards. They are built once and kept."""

import gzip
import io
import json
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sklearn.datasets import load_sample_image
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import loader
from benchmark.maps import TOKENIZER
from training import Pixels, add_member, write_image_shards

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SHARDS, DOCUMENTS, PHOTOS_PER_SHARD = 8, 120_000, 1000
_JPEG_QUALITY = 89
_SOME_TIME = 1.7e9
ROW_GROUP = 1000
_WORDS, _WORDS_PER_DOCUMENT = 30_000, 250
_VOCABULARY = 16_000


def _idx(name: str, header_bytes: int) -> Pixels:
    data = gzip.decompress((FASHION_MNIST / f"{name}-ubyte.gz").read_bytes())
    return np.frombuffer(data, np.uint8, offset=header_bytes)


def _write_fashion(folder: Path) -> None:
    for name, source, count in (("fashion", "train", SHARDS), ("fashion-test", "t10k", 2)):
        images = _idx(f"{source}-images-idx3", 16).reshape(-1, 28, 28)
        write_image_shards(folder, name, images, _idx(f"{source}-labels-idx1", 8), count)


def _write_twins(folder: Path) -> None:
    """The same samples as Examples, and in PAX, with the header that a file's mtime gets."""
    for shard in sorted(folder.glob("fashion-0?.tar")):
        with (
            tarfile.open(shard) as source,
            tarfile.open(folder / shard.name.replace("fashion", "pax"), "w") as archive,
        ):
            for number, member in enumerate(source):
                member.mtime = _SOME_TIME + number / 7
                archive.addfile(member, source.extractfile(member))
        examples = loader.read(shard).map(
            lambda s: {"id": int(s["__key__"]), "label": int(s["cls"]), "png": s["png"]}
        )
        loader.write(examples, shard.with_suffix(".tfrecord"))


def _write_documents(folder: Path) -> None:
    """Made-up words with Zipf frequencies, which compress about as well as English."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(_WORDS)])
    weights = 1 / np.arange(1, _WORDS + 1)
    per_shard = DOCUMENTS // SHARDS
    for shard in range(SHARDS):
        lengths = rng.integers(_WORDS_PER_DOCUMENT // 2, _WORDS_PER_DOCUMENT * 3 // 2, per_shard)
        drawn = rng.choice(words, lengths.sum(), p=weights / weights.sum())
        rows = [
            {"id": shard * per_shard + index, "text": " ".join(document.tolist())}
            for index, document in enumerate(np.split(drawn, lengths.cumsum()[:-1]))
        ]
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        (folder / f"documents-{shard:02}.jsonl.gz").write_bytes(gzip.compress(lines, 6))
        table = pa.Table.from_pylist(rows)
        pq.write_table(table, folder / f"documents-{shard:02}.parquet", row_group_size=ROW_GROUP)


def _write_photos(folder: Path) -> None:
    """Crops of scikit-learn's sample photograph, 500 x 375, of about 67 KB each."""
    rng, photo = np.random.default_rng(0), load_sample_image("china.jpg")
    for shard in range(SHARDS):
        path = folder / f"photos-{shard:02}.tar"
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for index in range(shard * PHOTOS_PER_SHARD, (shard + 1) * PHOTOS_PER_SHARD):
                top, left = rng.integers(np.subtract(photo.shape[:2], (375, 500)))
                jpeg = io.BytesIO()
                crop = Image.fromarray(photo[top : top + 375, left : left + 500])
                crop.save(jpeg, "JPEG", quality=_JPEG_QUALITY)
                add_member(archive, f"{index:06}.jpg", jpeg.getvalue())


def write_tokenizer(shard: Path) -> None:
    """Train a byte-level BPE on a Parquet shard's text, and save it beside the shard."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(vocab_size=_VOCABULARY, show_progress=False)
    tokenizer.train_from_iterator(pq.read_table(shard)["text"].to_pylist(), trainer)
    tokenizer.save(str(shard.with_name(TOKENIZER)))


def index_for_dali(shards: list[Path], peer_python: str) -> None:
    program = Path(peer_python).with_name("wds2idx")
    for shard in shards:
        if not (index := Path(f"{shard}.idx")).exists():
            subprocess.run([peer_python, program, shard, index], check=True, capture_output=True)


def build(folder: Path) -> None:
    done = folder / "complete-2"
    if not done.exists():
        print(f"Building the shards in {folder} ...", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        _write_fashion(folder)
        _write_twins(folder)
        _write_documents(folder)
        _write_photos(folder)
        done.touch()
    if not (folder / TOKENIZER).exists():
        write_tokenizer(folder / "documents-00.parquet")


def lengthen(shards: list[Path], folder: Path, times: int) -> list[Path]:
    """Write each shard again with its records `times` over."""
    for shard in shards:
        target = folder / shard.name
        if shard.suffix == ".parquet":
            table = pa.concat_tables([pq.read_table(shard)] * times)
            pq.write_table(table, target, row_group_size=ROW_GROUP)
        elif shard.suffix in (".gz", ".tfrecord"):
            target.write_bytes(shard.read_bytes() * times)
        else:
            with tarfile.open(shard) as archive:
                archive.getmembers()
                members = shard.read_bytes()[: archive.offset]
            target.write_bytes(members * times + bytes(1024))
    return [folder / shard.name for shard in shards]
