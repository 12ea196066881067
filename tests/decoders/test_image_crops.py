"""Crops and flips: where they fall, that fields agree on them, and that they resume."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image, ImageOps

import loader
from loader.decoders import crops, images, jpeg, resizing
from support import assert_reads_and_resumes, plain, tar_bytes

RANDOM = {"size": (24, 32), "crop": "random", "flip": True}


def saved(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def ramps(rows=120, columns=200):
    """Red tells a pixel's row, and green its column."""
    y, x = np.mgrid[:rows, :columns] + 0.5
    return np.dstack([y * 256 / rows, x * 256 / columns, 0 * x]).astype(np.uint8)


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def each(data, image, count=20, field="png"):
    return [row[field] for row in loader.from_items([{field: data}] * count).decode(image)]


def turned_by(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def published_boxes(rows, columns, scale, ratio, count):
    """Inception's crop as torchvision has it: the first of ten that fits, or else the middle."""
    rng = np.random.default_rng(0)
    areas = rows * columns * rng.uniform(*scale, (count, 10))
    aspects = np.exp(rng.uniform(*np.log(ratio), (count, 10)))
    sides = np.rint(np.sqrt([areas * aspects, areas / aspects])).astype(int)
    fits = (sides > 0).all(axis=0) & (sides[0] <= columns) & (sides[1] <= rows)
    middle = min(columns, round(rows * ratio[1])), min(rows, round(columns / ratio[0]))
    first, is_drawn = sides[:, np.arange(count), fits.argmax(axis=1)].T, fits.any(axis=1)[:, None]
    sizes = np.where(is_drawn, first, middle)
    room = (columns, rows) - sizes
    corners = np.where(is_drawn, rng.integers(room + 1), room // 2)
    return np.hstack([corners, corners + sizes])


@pytest.mark.parametrize(
    ("shape", "scale", "ratio"),
    [
        ((375, 500), crops.SCALE, crops.RATIO),
        ((40, 400), crops.SCALE, crops.RATIO),  # Half of these fall back to the middle.
        ((400, 60), (0.2, 0.9), (0.5, 1.0)),
        ((3, 4), crops.SCALE, crops.RATIO),
    ],
)
def test_boxes_follow_the_random_resized_crop(shape, scale, ratio):
    def measures(boxes):
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
        return np.sort([*boxes.T, widths * heights, widths / heights])

    count = 8000
    ours = np.array([crops.drawn(shape, scale, ratio, crops.uniforms(n)) for n in range(count)])
    theirs = published_boxes(*shape, scale, ratio, count)
    for a, b in zip(measures(ours), measures(theirs), strict=True):
        # This is Kolmogorov and Smirnov's distance, which chance passes once in 10,000 times.
        points = np.concatenate([a, b])
        gap = np.abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max()
        assert gap / count < 2.23 * np.sqrt(2 / count)


def test_the_draws_never_change():
    assert next(crops.uniforms(0)) == (0xE220A8397B1DCDAF >> 11) / 2**53
    numbers = np.arange(120 * 200, dtype=np.uint16).reshape(120, 200)
    results = each(saved(numbers), loader.Image("raw", **RANDOM), 3)
    assert [(int(r[0, 0]), int(r[-1, -1])) for r in results] == [
        (2773, 23469),
        (7529, 21636),
        (1940, 21440),
    ]


def test_half_of_the_records_are_mirrored():
    pixels = noise(2, 3, 3)
    results = [plain(result) for result in each(saved(pixels), loader.Image(flip=True), 400)]
    assert 160 < results.count(plain(pixels[:, ::-1])) == 400 - results.count(plain(pixels)) < 240


@pytest.mark.parametrize(
    ("size", "kept"), [(4, np.s_[:, 3:7]), ((2, 10), np.s_[1:3]), ((4, 2), np.s_[:, 4:6])]
)
@pytest.mark.parametrize("mode", ["l8", "raw"])
def test_center_keeps_the_largest_box_of_that_shape(size, kept, mode):
    pixels = noise(4, 10)
    [result] = each(saved(pixels), loader.Image(mode, size=size, crop="center"), 1)
    assert plain(result) == plain(pixels[kept])


def test_scale_and_ratio_bound_the_box():
    image = loader.Image("raw", size=200, crop="random", scale=(0.25, 0.25), ratio=(2.4, 2.4))
    for result in each(saved(ramps()), image, 5):
        assert [len(np.unique(result[..., channel])) for channel in (0, 1)] == [50, 120]


@pytest.mark.parametrize("crop", [None, "center", "random"])
@pytest.mark.parametrize("shape", [(120, 200), (403, 517), (13, 9)])
def test_an_image_and_its_mask_show_the_same_places(crop, shape):
    pixels, options = ramps(*shape), {**RANDOM, "crop": crop}
    deep = pixels[..., 1].astype(np.uint16) * 257
    record = {"jpg": saved(pixels, "JPEG", quality=98, subsampling=0), "deep.png": saved(deep)}
    record |= dict.fromkeys(("png", "mask.png"), saved(pixels))
    own = {"mask.png": loader.Image("raw", **options), "deep.png": loader.Image("l", **options)}
    half_a_pixel = 128 / min(shape)
    for row in loader.from_items([record] * 8).decode(loader.Image(**options), decoders=own):
        image = row["png"].astype(int)
        assert np.abs(image - row["mask.png"]).max() <= 3 + half_a_pixel
        assert np.abs(image - row["jpg"]).mean() < 1.5
        assert np.abs(image[..., 1] - row["deep.png"] * 255).max() <= 1.01


@pytest.mark.parametrize("mode", images.SPECS)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_every_mode_gets_the_same_box_and_flip(mode, format):
    data = saved(ramps()[..., 1], format)
    masks = each(data, loader.Image("raw", **RANDOM), 4)
    for mask, result in zip(masks, each(data, loader.Image(mode, **RANDOM), 4), strict=True):
        pixels = np.asarray(result)
        grey = pixels if pixels.ndim == 2 else pixels[0] if "torch" in mode else pixels[..., 0]
        assert np.abs(grey * (255.0 if grey.dtype == np.float32 else 1.0) - mask).max() < 3


def test_another_seed_draws_apart_and_leaves_the_first_alone():
    data, first = saved(ramps()), loader.Image(**RANDOM)
    own = {"b.png": loader.Image(**RANDOM, seed=1), "c.png": loader.Image(**RANDOM, seed=1)}
    records = [dict.fromkeys(("png", "b.png", "c.png"), data)] * 5
    rows = list(loader.from_items(records).decode(first, decoders=own))
    assert plain([row["png"] for row in rows]) == plain(each(data, first, 5))
    assert all(plain(row["png"]) != plain(row["b.png"]) == plain(row["c.png"]) for row in rows)


class TestJpeg:
    @pytest.mark.parametrize(
        "options", [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]
    )
    @pytest.mark.parametrize("size", [(5, 5), (12, 9), (64, 64)])
    def test_stopping_below_the_box_changes_no_pixel(self, options, size, monkeypatch):
        data = saved(noise(97, 75, 3), "JPEG", **options)
        image = loader.Image(size=size, crop="random")
        stopped = each(data, image)
        monkeypatch.setattr(jpeg, "_SPARE_ROWS", 100)
        assert plain(stopped) == plain(each(data, image))

    def test_sides_that_do_not_divide_by_the_scale_shift_nothing(self):
        pixels = ramps(65, 81)
        [result] = each(saved(pixels, "JPEG", quality=98, subsampling=0), loader.Image(size=8), 1)
        [mask] = each(saved(pixels), loader.Image("raw", size=8), 1)
        assert np.abs(result.astype(int) - mask)[1:-1, 1:-1].max() <= 4

    def test_only_the_rows_down_to_the_box_are_decoded(self):
        data = saved(noise(97, 75, 3), "JPEG", comment=saved(noise(8, 8), "JPEG"))
        assert jpeg.Jpeg(data)._top(40, 1).shape == (40, 75, 3)

    @pytest.mark.parametrize("seed", range(4))
    def test_a_cut_below_the_box_is_still_an_error(self, seed):
        image = loader.Image(size=4, crop="random", scale=(0.01, 0.01), seed=seed)
        with pytest.raises(loader.FormatError, match="truncated"):
            each(saved(noise(97, 75, 3), "JPEG")[:-20], image, 1)

    def test_both_resizers_agree_on_a_box(self, monkeypatch):
        data, image = saved(noise(150, 210, 3), "JPEG"), loader.Image(**RANDOM)
        fast = np.array(each(data, image), int)
        monkeypatch.setattr(resizing, "_simd", lambda: None)
        assert np.abs(fast - each(data, image)).max() <= 1


class TestUpright:
    PIXELS = noise(6, 10)

    def upright(self, orientation, pixels=PIXELS):
        data = saved(pixels, exif=turned_by(orientation))
        return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))

    @pytest.mark.parametrize("orientation", range(1, 9))
    @pytest.mark.parametrize("format", ["PNG", "TIFF"])
    @pytest.mark.parametrize("mode", ["l8", "raw"])
    def test_it_is_obeyed_in_fields_and_columns(self, orientation, format, mode):
        data = saved(self.PIXELS, format, exif=turned_by(orientation))
        stream = loader.from_items([{"png": data, "image": {"bytes": data, "path": None}}])
        for upright, expected in ((True, self.upright(orientation)), (False, self.PIXELS)):
            [row] = stream.decode(loader.Image(mode, upright=upright))
            assert plain(row["png"]) == plain(row["image"]) == plain(expected)

    def test_by_default_only_columns_are_turned(self):
        data = saved(self.PIXELS, exif=turned_by(6))
        [row] = loader.from_items([{"png": data, "a": {"bytes": data, "path": None}}]).decode("raw")
        assert plain(row) == plain({"png": self.PIXELS, "a": self.upright(6)})

    @pytest.mark.parametrize("orientation", [1, 3, 6])
    @pytest.mark.parametrize("upright", [True, False])
    def test_a_photo_agrees_with_a_mask_that_has_no_exif(self, orientation, upright):
        photo = saved(ramps(), "JPEG", quality=98, exif=turned_by(orientation))
        mask = saved(self.upright(orientation, ramps()) if upright else ramps())
        stream = loader.from_items([{"jpg": photo, "png": mask}] * 5).decode(
            loader.Image(**RANDOM, upright=upright), decoders={"png": loader.Image("raw", **RANDOM)}
        )
        assert all(np.abs(row["jpg"].astype(int) - row["png"]).mean() < 2 for row in stream)


class TestInAStream:
    @pytest.fixture
    def shards(self, tmp_path):
        data = saved(ramps(60, 80))
        for shard in range(2):
            members = [(f"{shard}{n}.png", data) for n in range(5)]
            (tmp_path / f"{shard}.tar").write_bytes(tar_bytes(members))
        return loader.read(tmp_path / "*.tar")

    def cropped(self, stream, **options):
        image = loader.Image(size=12, crop="random", flip=True)
        return stream.decode(image, **options).map(lambda row: row["png"].tobytes())

    def test_it_resumes_after_every_record(self, shards):
        stream = self.cropped(shards).shuffle(buffer_size=3, seed=1).repeat(2)
        assert_reads_and_resumes(stream, list(stream))

    def test_each_record_epoch_pass_and_rank_draws_anew(self, shards):
        stream = self.cropped(shards)
        results = list(stream)
        stream.set_epoch(1)
        assert len({*results, *stream}) == 20
        assert len(set(self.cropped(shards).repeat(2))) == 20
        assert len(set(self.cropped(shards.repeat(2)))) == 20
        ranks = [self.cropped(shards).distribute(rank=rank, world_size=2) for rank in range(2)]
        assert len({*ranks[0], *ranks[1]}) == 10

    def test_a_dataset_draws_only_as_a_stream(self, shards):
        rows = loader.Dataset.from_dict({"png": [row["png"] for row in shards]})
        assert rows.decode(loader.Image(size=5, crop="center"))[0]["png"].shape == (5, 5, 3)
        cropped = rows.decode(loader.Image(**RANDOM))
        assert len({row["png"].tobytes() for row in cropped.to_iterable_dataset()}) == 10
        with pytest.raises(ValueError, match="to_iterable_dataset"):
            cropped[0]

    def test_threads_change_nothing(self, shards):
        assert list(self.cropped(shards, num_parallel_calls=3)) == list(self.cropped(shards))

    def test_workers_draw_apart_and_resume(self, shards):
        stream = shards.decode(loader.Image(**RANDOM)).parallel(2)
        expected = [row["png"].tobytes() for row in stream]
        assert len(set(expected)) == 10
        rows = iter(stream)
        head = [next(rows) for _ in range(3)]
        state = stream.state_dict()
        del rows
        stream.load_state_dict(state)
        assert [row["png"].tobytes() for row in (*head, *stream)] == expected


def test_the_repr_has_what_was_given_and_survives_a_pickle():
    image = pickle.loads(pickle.dumps(loader.Image("RAW", size=[2, 3], crop="random", seed=4)))
    assert repr(image) == "Image('raw', size=(2, 3), crop='random', seed=4)"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "bgr"}, "mode must be one of"),
        ({"size": (1, 2, 3)}, "height, width"),
        ({"size": 0}, "size must be at least 1"),
        ({"crop": "random"}, "needs a size"),
        ({"size": 8, "crop": True}, "center, random"),
        ({"size": 8, "scale": (0.5, 1)}, 'need crop="random"'),
        ({**RANDOM, "scale": 0.5}, "a pair"),
        ({**RANDOM, "scale": (0.5, 2)}, "at most 1"),
        ({**RANDOM, "ratio": (2, 1)}, "in that order"),
        ({**RANDOM, "ratio": (0, 1)}, "positive"),
        ({"flip": 0.5}, "flip must be True or False"),
        ({"upright": "yes"}, "upright must be"),
        ({"seed": None}, "seed must be an integer"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        loader.Image(**options)
