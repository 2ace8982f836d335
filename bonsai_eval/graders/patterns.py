"""Users' regular expressions, run on text that an agent chose."""

from typing import Annotated

from pydantic import AfterValidator

from bonsai_eval.core.regexes import MAX_REPEATS, repeats
from bonsai_eval.core.spec import NonEmpty
from bonsai_eval.graders.showing import quoted

SEARCH_SECONDS = 5


class TooSlow(Exception):
    """A search ran out of time. The agent's text brought that about, so it is a failure."""


def _compiles(pattern: str) -> str:
    import regex

    if repeats(pattern) > MAX_REPEATS:
        raise ValueError(f"has repeat counts that multiply to more than {MAX_REPEATS:,}; use + or *")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None
    return pattern


Pattern = Annotated[NonEmpty, AfterValidator(_compiles)]


def search(pattern: str, text: str) -> tuple[int, int] | None:
    import regex  # Unlike `re`, it can be given a time limit.

    try:
        found = regex.search(pattern, text, timeout=SEARCH_SECONDS, concurrent=True)
    except (TimeoutError, MemoryError):
        raise TooSlow(
            f"the search for {quoted(pattern)} did not end within {SEARCH_SECONDS} s; "
            "look for nested repetition in the pattern"
        ) from None
    return found.span() if found else None
