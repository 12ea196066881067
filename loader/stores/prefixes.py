"""Finding the keys that a folder or glob may stand for, while listing little else.

A listing's pages come one after another, but folders can be listed side by side, and those that
a glob rules out need not be listed at all. Each folder costs a request, though, so many small
ones are better listed as one run of keys.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from loader.stores import globs
from loader.util.tasks import in_parallel

AT_ONCE = 16
_MANY_FOLDERS = 4 * AT_ONCE
_SMALL_FOLDERS_IN_A_PAGE = 4

Sizes = dict[str, int | None]  # by key


class Page(NamedTuple):
    files: Sizes
    folders: list[str]  # each with its final slash
    following: str | None = None


class PrefixSearch(NamedTuple):
    # It takes a prefix, whether to stop at the next slash, and the token of a later page.
    page: Callable[[str, bool, str | None], Awaitable[Page]]

    async def matching(self, pattern: str, folder: str = "") -> Sizes:
        """Return at least the keys that match `pattern` within `folder`."""
        prefix = folder + (fixed := globs.fixed_prefix(pattern))
        if fixed == pattern and prefix[-1:] in "/":
            return await self._everything(prefix)
        name, slash, rest = pattern[fixed.rfind("/") + 1 :].partition("/")
        if "**" in name:
            return await self._everything(prefix)
        files, folders, _ = await self._pages(prefix, True)
        if not slash:
            return files
        names = {path[prefix.rfind("/") + 1 : -1]: path for path in folders}
        # A folder's real name may have brackets in it.
        wanted = [names[n] for n in {*globs.matching(names, name), *names.keys() & {name}}]
        if len(wanted) > _MANY_FOLDERS:
            first = await self.page(prefix, False, None)
            pages = len(folders) / max(1, _folders_in(first, prefix))
            if not first.following or pages * _SMALL_FOLDERS_IN_A_PAGE < len(wanted):
                return (await self._pages(prefix, False, first)).files
        return await _gathered(files, lambda inner: self.matching(rest, inner), sorted(wanted))

    async def _everything(self, prefix: str) -> Sizes:
        first = await self.page(prefix, False, None)
        if not (first.following and 0 < _folders_in(first, prefix) <= _SMALL_FOLDERS_IN_A_PAGE):
            return (await self._pages(prefix, False, first)).files
        files, folders, _ = await self._pages(prefix, True)
        return await _gathered(files, self._everything, [f for f in folders if f != prefix])

    async def _pages(self, prefix: str, shallow: bool, first: Page | None = None) -> Page:
        files, folders, following = first or await self.page(prefix, shallow, None)
        while following:
            more_files, more_folders, following = await self.page(prefix, shallow, following)
            files |= more_files
            folders += more_folders
        return Page(files, folders)


def _folders_in(page: Page, prefix: str) -> int:
    below = (key[len(prefix) :].partition("/") for key in page.files)
    return len({name for name, slash, _ in below if slash})


async def _gathered(
    files: Sizes, listed: Callable[[str], Awaitable[Sizes]], folders: list[str]
) -> Sizes:
    for found in await in_parallel(listed, folders, AT_ONCE):
        files |= found
    return files
