"""Reading on in a tar after damage, for `on_error="skip"`.

What is lost lies between two headers, and may have been a file of the sample before or of the
one after. Neither must come out short of a field. So the two are compared, and one is kept only
if it has all the fields of the other.
"""

from typing import Any

from loader.errors import FormatError
from loader.formats import tar_headers
from loader.formats.tar import TarParser
from loader.formats.tar_headers import BLOCK
from loader.records import Block


class RecoveringTarParser(TarParser):
    reads_in_place = False  # All damage must come up in `parse`.

    def _keep(self, samples: Block) -> None:
        self.out.records.extend(samples.rows())

    def jump(self, offset: int, number: int) -> None:
        super().jump(offset, number)
        self._seek_from: int | None = None
        self._is_after_damage = False  # until the next sample is whole
        self._before: dict[str, Any] | None = None
        self._found_at = offset

    def parse(self, data: bytes, final: bool) -> int:
        if self._seek_from is not None:
            return self._seek(data, max(self._seek_from - self.offset, -self.offset % BLOCK))
        first = len(self.out.records)
        try:
            used = super().parse(data, final)
        except FormatError as error:
            self._judge(first)
            self.damaged(error)
            self._before = None if self._is_after_damage else self._sample or None
            self._is_after_damage = not self._saw_end_marker or bool(self._sample)
            self.number += bool(self._sample)
            self._seek_from, self.again = self._error_at + BLOCK, True
            return 0
        self._judge(first)
        return used

    def _seek(self, data: bytes, at: int) -> int:
        while at + BLOCK <= len(data):
            if tar_headers.header_if_any(data[at : at + BLOCK]):
                self._found_at, self._seek_from, self.again = self.offset + at, None, True
                self._start_afresh(self._found_at)
                break
            at += BLOCK
        return min(at, len(data))

    def _judge(self, index: int) -> None:
        """Decide what to keep, once the sample after the damage is whole at `index`."""
        records, ends, numbers = self.out
        if not self._is_after_damage or index == len(records):
            return
        before, after = self._before, records[index]
        # A resume after `before` must not meet the damage again, as it would judge alone.
        kept = []
        if before and before["__key__"] != after["__key__"]:
            before = self.options.of_sample(before)
            keeps_after = after.keys() >= before.keys()
            if before.keys() >= after.keys():
                place = (self._found_at, numbers[index] - 1)
                kept.append((before, *(place if keeps_after else (ends[index], numbers[index]))))
            if keeps_after:
                kept.append((after, ends[index], numbers[index]))
        del records[index], ends[index], numbers[index]
        for record, end, number in reversed(kept):
            records.insert(index, record)
            ends.insert(index, end)
            numbers.insert(index, number)
        self._is_after_damage, self._before = False, None
