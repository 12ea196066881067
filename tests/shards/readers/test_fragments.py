"""An open shard lets go of the bytes that it has parsed."""

import sys

import pytest

import loader
from loader.formats.tar import TarParser
from support import tar_bytes


@pytest.mark.parametrize("is_remote", [False, True])
async def test_no_fragment_is_kept_while_its_records_wait(
    tmp_path, request, monkeypatch, is_remote
):
    for shard in range(3):
        members = [(f"{shard}{n:04}.bin", bytes(3000)) for n in range(3000)]
        (tmp_path / f"{shard}.tar").write_bytes(tar_bytes(members))
    base = request.getfixturevalue("nginx_url") if is_remote else tmp_path
    fed, feed = [], TarParser.feed
    monkeypatch.setattr(TarParser, "feed", lambda it, data: fed.append(data) or feed(it, data))
    holders = set()
    async for _ in loader.read(f"{base}/{{0..2}}.tar", cycle_length=3).batch(500):
        # The list and the call's argument are two.
        holders.update(sys.getrefcount(fed[n]) for n in range(len(fed)) if len(fed[n]) > 4096)
    assert len(fed) > 9 and holders == {2}
