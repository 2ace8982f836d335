"""Outside text, as the page shows it."""

from bonsai_eval.core.text import clip, printable

MAX_TEXT_CHARS = 20_000


def shown(text: str, limit: int = MAX_TEXT_CHARS) -> str:
    """Cut to size, with nothing that could hide or reorder what is around it."""
    return printable(clip(text, limit).replace("\r\n", "\n"))
