"""`files`: each file is one record."""

from loader.formats.parser import Parser


class WholeFileParser(Parser):
    """Its record is the bytes. The reader adds what the listing knows about the file."""

    unit = "file"
    slice_bytes = 64 << 20

    @staticmethod
    def recognises(head: bytes) -> bool:
        return True

    def parse(self, data: bytes, final: bool) -> int:
        if len(data) > self.options.max_record_bytes:
            raise self.error(self.options.too_long(len(data)), 0)
        if not final or self.number:
            self.wanted = self.options.max_record_bytes + 1
            return 0
        self.number = 1
        self.out.records.append(data)
        self.out.ends.append(len(data))
        self.out.numbers.append(1)
        return len(data)
