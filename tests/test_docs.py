"""Every Python example in the manual runs, on small shards with the names that it uses."""

import re
from pathlib import Path

import numpy as np
import pytest

from support import TORCH_WARNINGS, encode, write
from training import write_image_shards

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, site, hub, monkeypatch):
    hub.push("owner/name", {f"data/{n}.parquet": encode("parquet", [1]) for n in ("train", "test")})
    monkeypatch.chdir(site.folder)
    images = np.random.default_rng(0).integers(256, size=(200, 4, 4), dtype=np.uint8)
    write_image_shards(site.folder, "train", images, range(200), 4)
    for shard in range(4):
        Path(f"train-{shard:02}.tar").rename(f"train-{shard:04}.tar")
    for shard in range(2):
        write(Path(f"docs-{shard}.jsonl.gz"), range(1000 * shard, 1000 * shard + 50))
    names = {}
    exec(code.replace("https://example.com/", site.url("")), names)
    names.clear()  # a DataLoader left to the collector takes ten seconds to stop


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
