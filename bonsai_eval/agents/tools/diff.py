"""A short unified diff for a tool's result, in time linear in the size of the files."""

from collections.abc import Iterable, Iterator
from difflib import Match, SequenceMatcher
from itertools import chain

from bonsai_eval.agents.tools.base import fitting, lines_of

MAX_DIFF_CHARS = 6000
_MAX_LINE_CHARS = 400


def describe_change(before: str, after: str, *, full: bool = False) -> str:
    old, new = lines_of(before), lines_of(after)
    if old == new:
        return "(only line endings or the byte order mark differ)"
    hunks = list(_GreedyMatcher(old, new).get_grouped_opcodes(2))
    changes = [change for hunk in hunks for change in hunk if change[0] != "equal"]
    removed = sum(stop - start for _, start, stop, _, _ in changes)
    added = sum(stop - start for _, _, _, start, stop in changes)

    def blocks() -> Iterator[Iterable[str]]:
        for hunk in hunks:
            (_, i, _, j, _), (_, _, i_end, _, j_end) = hunk[0], hunk[-1]
            yield [f"@@ -{i + (i_end > i)},{i_end - i} +{j + (j_end > j)},{j_end - j} @@"]
            for tag, i, i_end, j, j_end in hunk:
                yield map((" " if tag == "equal" else "-").__add__, old[i:i_end])
                if tag != "equal":
                    yield map("+".__add__, new[j:j_end])

    lines = chain.from_iterable(blocks())
    shown = list(lines) if full else fitting(lines, _MAX_LINE_CHARS, MAX_DIFF_CHARS)
    cut = len([line for line in shown if line[0] in "+-"]) < added + removed
    return "\n".join([f"(+{added} -{removed})", *shown, *(["[the rest of the diff is cut]"] if cut else [])])


class _GreedyMatcher(SequenceMatcher[str]):
    """difflib looks for the longest match, which can take cubic time. This takes the nearest."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        if set(old).isdisjoint(new):
            return [Match(len(old), len(new), 0)]
        blocks, i, j = [], 0, 0
        while i < len(old) and j < len(new):
            size = 0
            while i + size < len(old) and j + size < len(new) and old[i + size] == new[j + size]:
                size += 1
            if size:
                blocks.append(Match(i, j, size))
            i, j = self._rejoin(i + size, j + size)
        return [*blocks, Match(len(old), len(new), 0)]

    def _rejoin(self, i: int, j: int) -> tuple[int, int]:
        """The nearest place from here where two lines running are the same on both sides."""
        if i >= len(self._old) or j >= len(self._new):
            return len(self._old), len(self._new)
        old_pairs: dict[tuple[str, ...], int] = {}
        new_pairs: dict[tuple[str, ...], int] = {}
        for step in range(max(len(self._old) - i, len(self._new) - j)):
            old_pair = tuple(self._old[i + step : i + step + 2])
            new_pair = tuple(self._new[j + step : j + step + 2])
            old_pairs.setdefault(old_pair, i + step)
            new_pairs.setdefault(new_pair, j + step)
            for pair in (old_pair, new_pair):
                if pair and pair in old_pairs and pair in new_pairs:
                    return old_pairs[pair], new_pairs[pair]
        return len(self._old), len(self._new)
