"""Reading a program's options without knowing all of them."""

import re

from bonsai_eval.agents.permissions.shell import Word


def after_options(option: str, arguments: list[Word]) -> list[Word]:
    """What follows the leading options, each of which matches the pattern in one word or in two."""
    start = 0
    while size := next((n for n in (1, 2) if _matches(option, arguments[start : start + n])), 0):
        start += size
    return arguments[start:]


def _matches(option: str, words: list[Word]) -> bool:
    known = bool(option and words) and not any(word.expands for word in words)
    return known and re.fullmatch(option, spelled(words)[:-1]) is not None


def spelled(words: list[Word]) -> str:
    """Each word followed by a space, and holding none."""
    return "".join(re.sub(r"\s", "_", word.text or "_") + " " for word in words)


def has_option(options: str, arguments: list[Word]) -> str | None:
    """The first argument that is, or might expand to, one of these options."""
    for word in arguments:
        name = word.text.partition("=")[0]
        if any(word.expands or _spells(name, option) for option in options.split()):
            return word.text
    return None


def _spells(name: str, option: str) -> bool:
    if option.startswith("--"):
        return len(name) > 2 and option.startswith(name)  # Long options may be abbreviated.
    if len(option) > 2:
        return name in (option, f"-{option}")
    return name.startswith("-") and not name.startswith("--") and option[1] in name  # Short ones cluster.
