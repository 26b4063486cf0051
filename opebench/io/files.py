"""Files as they arrive: compressed, in an archive, in any of Excel's encodings, or on a pipe."""

import gzip
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO
lazy import zipfile
lazy from compression import zstd

lazy import chardet

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.tables import check_limit

PARQUET = (".parquet", ".pq")
COMPRESSED = (".gz", ".zst")
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
BLOCK_SIZE = 2**18
MAX_ASCII_BLOCKS = 2**12  # A file whose first gigabyte is ASCII is taken to be UTF-8.
HEAD_LINES = 100
MAX_PARTS = 10_000
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_TEXT_LINE = 2**26


class TemporaryFolder:
    """A folder that is removed when nothing refers to it any longer."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="opebench-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Survey(NamedTuple):
    """What one pass over a text file shows."""

    lines: int
    """The number of the last line that is not blank."""

    has_quotes: bool
    last_character: str


@dataclass(frozen=True)
class File:
    """A file on disk, and what messages call it."""

    path: Path
    title: str
    folder: TemporaryFolder | None = field(default=None, compare=False)
    """The folder that holds the file, if it is a temporary copy."""

    @classmethod
    def at(cls, path: Path) -> File:
        """Return the user's own file at a path."""
        return cls(path, str(path))

    @classmethod
    def temporary(cls, title: str) -> File:
        """Return a place for a temporary copy, which is yet to be written."""
        folder = TemporaryFolder()
        return cls(folder.path / "copy", title, folder)

    @property
    def suffix(self) -> str:
        """The suffix that gives the format: that of ``log.csv.gz`` is ``.csv``."""
        return format_suffix(self.path)

    @cached_property
    def signature(self) -> bytes:
        """The first four bytes, by which binary formats identify themselves."""
        with reading(self.title), self.path.open("rb") as file:
            return file.read(4)

    @property
    def compression(self) -> str:
        """The compression, by DuckDB's name for it."""
        if self.signature.startswith(b"\x1f\x8b"):
            return "gzip"
        is_zstd = self.signature == b"\x28\xb5\x2f\xfd" or self.path.suffix.lower() == ".zst"
        return "zstd" if is_zstd else "uncompressed"

    @cached_property
    def encoding(self) -> str:
        """The encoding, which shows in the first block that is not ASCII."""
        if not (sample := self._first_block_beyond_ascii()):
            return "utf-8"
        found = chardet.detect(sample, max_bytes=2 * BLOCK_SIZE, include_encodings=ENCODINGS)
        return (found["encoding"] or "utf-8").lower()

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the file as text."""
        with reading(self.title), TextIOWrapper(self._open_bytes(), self.encoding) as file:
            yield file

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line."""
        with self.open() as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_TEXT_LINE + 1), ""), 1):
                check_limit(self.title, "characters in a line", len(text), MAX_TEXT_LINE)
                yield number, text

    def survey(self, max_line: int | None) -> Survey:
        """Go through the text once, and stop as soon as it is past a limit."""
        breaks = lines = line_length = 0
        has_quotes, last = False, ""
        with self.open() as file:
            while text := file.read(BLOCK_SIZE):
                breaks += text.count("\n")
                if filled := text.rstrip():
                    lines, last = breaks - text.count("\n", len(filled)) + 1, filled[-1]
                has_quotes = has_quotes or '"' in text
                line_length = 0 if "\n" in text else line_length + len(text)
                check_limit(self.title, "rows", breaks - HEAD_LINES, tables.MAX_ROWS)
                check_limit(
                    self.title, "characters in a line", line_length, max_line or MAX_UNPACKED_BYTES
                )
        return Survey(lines, has_quotes, last)

    def as_utf8(self) -> File:
        """Return the file, or a copy of it in the one encoding that DuckDB reads."""
        if self.encoding.startswith("utf-8"):
            return self
        copy = File.temporary(self.title)
        with self.open() as text, copy.path.open("w", encoding="utf-8") as out:
            shutil.copyfileobj(text, out)
        return copy

    def _first_block_beyond_ascii(self) -> bytes:
        breaks = 0
        with reading(self.title), self._open_bytes() as file:
            for block in islice(iter(lambda: file.read(BLOCK_SIZE), b""), MAX_ASCII_BLOCKS):
                if not block.isascii():
                    return bytes(block + file.readline(BLOCK_SIZE))
                breaks += block.count(b"\n")
                check_limit(self.title, "rows", breaks - HEAD_LINES, tables.MAX_ROWS)
        return b""

    def _open_bytes(self) -> Any:
        if self.compression == "uncompressed":
            return self.path.open("rb")
        return gzip.open(self.path) if self.compression == "gzip" else zstd.open(self.path)


def format_suffix(path: Path) -> str:
    """Return a file name's suffix in lower case, leaving out that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def from_stream(stream: IO[bytes], title: str) -> File:
    """Copy a pipe to a temporary file, because a log is read more than once."""
    copy = File.temporary(title)
    with reading(title), copy.path.open("wb") as out:
        while block := stream.read(BLOCK_SIZE):
            out.write(block)
            check_limit(title, "bytes", out.tell(), MAX_UNPACKED_BYTES)
    return copy


def unzip(archive: File) -> list[File]:
    """Unpack an archive into a temporary folder, unless it declares more than the limits allow."""
    folder = TemporaryFolder()
    with reading(archive.title), zipfile.ZipFile(archive.path) as content:
        members = [member for member in content.infolist() if not member.is_dir()]
        size = sum(member.file_size for member in members)
        check_limit(archive.title, "files", len(members), MAX_PARTS)
        check_limit(archive.title, "bytes when unpacked", size, MAX_UNPACKED_BYTES)
        if any(member.flag_bits & 1 for member in members):
            raise InputError(f"{archive.title} needs a password. Unpack it first")
        paths = {Path(content.extract(member, folder.path)) for member in members}
    return [
        File(path, f"{archive.title}/{path.relative_to(folder.path).as_posix()}", folder)
        for path in sorted(paths)
    ]


@contextmanager
def reading(title: str) -> Iterator[None]:
    """Turn whatever keeps a file from being read into a message."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{title} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8"
        ) from None
    except (
        OSError,
        EOFError,
        NotImplementedError,
        zlib.error,
        zstd.ZstdError,
        zipfile.BadZipFile,
    ) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {title}: {cause}") from None


@contextmanager
def at_line(file: File, line: int) -> Iterator[None]:
    """Add the file and the line to the message of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file.title}, line {line}: {error}") from None
