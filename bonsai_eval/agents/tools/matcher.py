"""A model's regular expression, with limits on the time and memory that it can take."""

import re
import time
from collections.abc import Iterator

from bonsai_eval.agents.tools.base import Failed, Refused
from bonsai_eval.core.regexes import MAX_REPEATS, repeats

MAX_SECONDS_PER_FILE = 5.0
MAX_SECONDS = 60.0
_MAX_PATTERN_CHARS = 4000


class Matcher:
    def __init__(self, pattern: str, multiline: bool) -> None:
        import regex  # Unlike `re`, it can be stopped. Most trials never search.

        if len(pattern) > _MAX_PATTERN_CHARS or repeats(pattern) > MAX_REPEATS:
            raise Refused("the pattern is too long, or its repeat counts are too large.")
        try:
            self._pattern = regex.compile(pattern, regex.MULTILINE | (regex.DOTALL if multiline else 0))
        except (regex.error, ValueError) as error:
            raise Refused(f"the pattern is not a valid regular expression: {error}.") from None
        self._multiline = multiline
        # One search of a whole file rules most files out, unless the pattern can tell lines from files.
        self._screens = not re.search(r"\[\^|\\[AZzGsWD]|\(\?[^:i]", pattern)
        self._deadline = time.monotonic() + MAX_SECONDS

    def lines_matched(self, lines: list[str]) -> list[int]:
        deadline = min(self._deadline, time.monotonic() + MAX_SECONDS_PER_FILE)
        try:
            if self._multiline:
                return list(dict.fromkeys(self._spanned(lines, deadline)))
            if self._screens and not self._occurs("\n".join(lines), deadline):
                return []
            return [number for number, line in enumerate(lines) if self._occurs(line, deadline)]
        except (TimeoutError, MemoryError):
            raise Failed("the search took too long. Simplify the pattern, or narrow `path`.") from None

    def _occurs(self, text: str, deadline: float) -> bool:
        return self._pattern.search(text, timeout=_left(deadline)) is not None

    def _spanned(self, lines: list[str], deadline: float) -> Iterator[int]:
        text, line, counted = "\n".join(lines), 0, 0
        for found in self._pattern.finditer(text, timeout=_left(deadline)) if lines else ():
            line += text.count("\n", counted, found.start())
            counted = found.start()
            yield from range(line, line + found.group()[:-1].count("\n") + 1)


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
