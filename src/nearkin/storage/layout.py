"""What the writer and the reader agree on."""

import re
import struct
import zlib
from typing import NamedTuple

MAGIC = b"\x89nearkin"
VERSION = 1
ALIGNMENT = 64
BLOCK_BYTES = 1 << 20

# Nothing here can hold a pointer: Booleans, numbers, fixed-width text, dates and durations, little-endian.
RAW_DTYPE = re.compile(r"\|b1|\|[iu]1|<[iu][248]|<f[248]|<U[1-9]\d{0,6}|<[Mm]8\[\d{0,4}[a-zA-Z]{1,2}\]")
JSON_DTYPE = "json"


class FileError(ValueError):
    """A file is not a nearkin file, is damaged, or is too new."""


class Prefix(NamedTuple):
    """The first bytes of a file. Every version keeps them, so that damage never looks like a new version."""

    version: int
    header_checksum: int
    header_start: int
    header_bytes: int

    def pack(self) -> bytes:
        fields = _FIELDS.pack(MAGIC, *self)
        return fields + zlib.crc32(fields).to_bytes(4, "little")

    @classmethod
    def unpack(cls, packed: bytes) -> "Prefix":
        if len(packed) < PREFIX_BYTES:
            raise ValueError("it is cut short")
        prefix = cls(*_FIELDS.unpack_from(packed)[1:])
        if prefix.pack() != packed:
            raise ValueError("its first bytes fail their checksum")
        return prefix


_FIELDS = struct.Struct("<8sIIQQ28x")
PREFIX_BYTES = _FIELDS.size + 4
