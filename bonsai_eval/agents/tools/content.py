"""A file's bytes as text and lines, and back again with nothing lost."""

from collections.abc import Iterable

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


def fitting(lines: Iterable[str], max_chars: int) -> list[str]:
    """As many of the first lines as fit, and at least one."""
    kept: list[str] = []
    for line in lines:
        max_chars -= len(line) + 1
        if max_chars < 0 and kept:
            break
        kept.append(line)
    return kept
