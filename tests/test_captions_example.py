import io

import pytest
from PIL import Image

import captions
import loader


@pytest.mark.filterwarnings("ignore:.* skips the record")
def test_pairs_from_a_table_of_urls_are_written_to_tar(site, capsys):
    colours = {"red": (255, 0, 0), "blue": (0, 0, 255)}
    for name, colour in colours.items():
        Image.new("RGB", (40, 30), colour).save(site.folder / f"{name}.png")
    (site.folder / "broken.png").write_bytes(b"\x89PNG and no more")
    names = ["red", "gone", "broken", "blue"]
    rows = [{"url": site.url(f"{name}.png"), "caption": name} for name in names]
    [table] = loader.write(rows, site.folder / "table.parquet")

    captions.main([str(table), str(site.folder / "out"), "--size=16", f"--allow={site.base}"])

    samples = list(loader.read(site.folder / "out"))
    assert [sample["txt"].decode() for sample in samples] == list(colours)
    for sample, colour in zip(samples, colours.values(), strict=True):
        image = Image.open(io.BytesIO(sample["jpg"]))
        assert (image.format, image.size) == ("JPEG", (16, 16))
        assert image.getpixel((8, 8)) == pytest.approx(colour, abs=4)
    printed = capsys.readouterr().out
    assert "HTTP 404" in printed and "cannot decode the field 'jpg'" in printed
