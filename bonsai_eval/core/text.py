"""Making text from users, agents and models safe to store and to show."""

import difflib
import re
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def well_formed(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry. They come from models and from file names."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on, keeping newlines and tabs."""
    return _CONTROLS.sub(lambda found: ascii(found.group())[1:-1], well_formed(text))


def clip(text: str, limit: int) -> str:
    """Keep the head and tail of a long text, and mark the cut."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[len(text) - half :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], most: int = 10) -> str:
    """On one line, though a file's name may hold a newline."""
    more = len(items) - most
    return ", ".join(items[:most]).replace("\n", "\\n") + (f" and {more:,} more" if more > 0 else "")


def dollars(micros: int | None) -> str:
    if micros is None:
        return "unknown"
    whole, _, fraction = f"{micros / 1e6:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def suggest(name: str, valid: Iterable[str]) -> str:
    """A fix for a name that is not known: the nearest valid one, else the choices."""
    choices = list(valid)
    if nearest := difflib.get_close_matches(name, choices, n=1) or difflib.get_close_matches(
        name.lower(), choices, n=1
    ):
        return f"did you mean `{nearest[0]}`?"
    shown = ", ".join(f"`{choice}`" for choice in choices[:12])
    return f"choose from {shown}{', ...' if len(choices) > 12 else ''}" if choices else "there are none"
