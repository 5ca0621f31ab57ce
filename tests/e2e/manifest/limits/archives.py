"""Writes one archive past each limit."""

import struct
import tarfile
import zipfile
import zlib

with tarfile.open("many.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
    for number in range(10_001):
        tar.addfile(tarfile.TarInfo(str(number)))

with tarfile.open("long.tar", "w") as tar:
    tar.addfile(tarfile.TarInfo("a" * (3 << 20)))

with zipfile.ZipFile("long.zip", "w") as archive:
    for number in range(40):
        archive.writestr("a" * 60_000 + str(number), "")


def write_7z(name, data, directory):
    start = struct.pack("<QQI", len(data), len(directory), zlib.crc32(directory))
    with open(name, "wb") as file:
        file.write(b"7z\xbc\xaf\x27\x1c\0\4" + struct.pack("<I", zlib.crc32(start)))
        file.write(start + data + directory)


write_7z("long.7z", b"", bytes(2 << 20))

# One file, in one block of LZMA2 with a dictionary of 1 GiB.
STREAMS = bytes.fromhex(
    "04 06 00 01 09 01 00 07 0b 01 00 01 21 21 01 24 0c 01 00 08 00 00"
)
NAMES = b"\5\1\x11\x0d\0" + "a.img\0".encode("utf-16-le") + b"\0"
write_7z("wide.7z", b"\0", b"\1" + STREAMS + NAMES + b"\0")
