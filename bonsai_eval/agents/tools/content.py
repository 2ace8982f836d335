"""A file's bytes as text and lines, and back again with nothing lost."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, islice

BOM = "\ufeff"


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8192]


def decode(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def lines_of(text: str) -> list[str]:
    """Lines as compilers number them. `splitlines` would also break at a form feed."""
    lines = text.removeprefix(BOM).replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def shorten(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[:limit]} [... {len(line) - limit} more characters]"


def numbered(lines: Iterable[str], first: int) -> str:
    return "\n".join([f"{number}\t{line}" for number, line in enumerate(lines, first)])


def fitting(lines: Iterable[str], max_line_chars: int, max_chars: int) -> list[str]:
    """As many of the first lines as fit once shortened, and at least one."""
    kept = list(islice(lines, max_chars))
    if max(map(len, kept), default=0) > max_line_chars:
        kept = [shorten(line, max_line_chars) for line in kept]
    if sum(map(len, kept)) + len(kept) <= max_chars:
        return kept
    return kept[: max(1, bisect_right(list(accumulate(len(line) + 1 for line in kept)), max_chars))]
