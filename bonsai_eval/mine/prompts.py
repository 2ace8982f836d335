"""A mined task's prompt: the commit's message or a model's bug report, with nothing of the fix in it."""

import difflib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bonsai_eval.core.messages import Message, human
from bonsai_eval.core.text import clip
from bonsai_eval.mine.fixes import Edit, Fix
from bonsai_eval.mine.signatures import added_lines, declarations, expected_texts, needed_signatures, words

MIN_WORDS = 6
_MAX_CHARS = 20_000
_CUT = "[...]"

_TRAILER = (
    r"(?:[\w-]+-(?:by|to|id|on|url)|bug|cc|change|closes|fixes|issue|link|pr|refs?|resolves|see(?:-also)?): *"
    r"(?:\S+(?:, *\S+)*|.*[<@#].*|.*://.*)|[\w-]+-by:.*"
)
_BOOKKEEPING = re.compile(
    rf"(?im)^[ \t]*(?:{_TRAILER}"
    r"|merge (?:pull request|(?:remote-tracking )?branch|tag|commit|[0-9a-f]{7,}) .*"
    r"|\(cherry.picked from .*|this reverts commit .*|see merge request .*|git-svn-id:.*|-{3,}"
    r"|#? ?conflicts:(?:\n#?\t.*)*)[ \t]*$"
)
_REFERENCE = r"(?:[\w.-]+/[\w.-]+)?(?:#|\bGH-)\d+\b|\b(?:[a-z]+://|www\.)[^\s<>)]*[^\s<>).,]"
_REFERENCE += r"|[:{](?:issue|pr|pull|gh\w*|user)[:}]`[^`\n]*`"  # Sphinx's roles.
_POINTERS = re.compile(
    r"(?i) ?\(?(?:\b(?:this|clos\w+|fix\w*|resolv\w+|refs?|see|issue|in):? )*"
    rf"<?(?:{_REFERENCE})>?(?:(?<!\()\))?"
    r"| ?<?[\w.+-]{1,99}@[\w-]+(?:\.[\w-]+)+>?"
    r"| ?(?:\b(?:in|by|of|commit) )*\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}\b"
)
_TOKEN = re.compile(r"\w+|[^\w\s]")
_OPERATORS = frozenset("=+-*/<>()[]{}&|%^")
_MIN_TOKENS = 3
# Words joined by hyphens or slashes are prose, and `name()` only names a function.
_NOT_OPERATORS = re.compile(r"\(\)|(?<=\w)[-/](?=\w)")
_DOCSTRING = re.compile(r'''(?s)(?<=:\n)[ \t]*r?""".*?"""''')
_HEADING = re.compile(r"(?i)#.*|[\W\d]*(?:(?:version|unreleased|v)[\W\d]*)*")
# The merge of a long-lived branch brings unrelated changes, and its message names none of them.
_BRANCH_MERGE = re.compile(
    r"(?i)\s*merge (?:(?:remote-tracking )?branch |tag )?[`'\"]?(?:[\w.-]+/)?"
    r"(?:stable|main|master|trunk|dev(?:elop)?|maint(?:enance)?|release|v?\d+\.[\dx]+)(?:[-/.]v?[\d.x]+)?"
    r"[`'\"]?(?: into | to | of |\.?[ \t]*(?:\(#\d+\))?(?:\n|$))"
)
_MAX_CHANGELOG_LINES = 40  # More is a release's notes, or a file laid out anew.


class Prompt(NamedTuple):
    text: str
    tags: list[str]


def _tokens(text: str) -> str:
    """The text without its layout, in a form whose substrings are runs of whole tokens."""
    return f" {' '.join(_TOKEN.findall(text))} ".replace("'", '"')


def leaks(text: str, fix: Fix) -> Iterator[tuple[int, int]]:
    """The spans of the text that quote code which the fix adds. A signature is not the fix."""
    edits = (edit._replace(after=_DOCSTRING.sub("", edit.after)) for edit in fix.source)
    lines = [line for edit in edits for line in added_lines(edit)]
    added, whole = "".join(map(_tokens, lines)), {_tokens(line.rstrip(";{ ")) for line in lines}
    public = [each.text for edit in fix.source for each in declarations(edit.path, edit.after)]
    known = "".join(map(_tokens, [*public, *(edit.before for edit in fix.source)]))
    found = list(_TOKEN.finditer(text))
    masked, start = _NOT_OPERATORS.sub(lambda match: " " * len(match[0]), text), 0
    while start < len(found):
        end, run = start, " "
        while end < len(found) and (longer := run + _tokens(found[end][0])[1:]) in added:
            end, run = end + 1, longer
        if end - start >= _MIN_TOKENS:
            span = found[start].start(), found[end - 1].end()
            is_code = run in whole or not _OPERATORS.isdisjoint(masked[slice(*span)])
            if is_code and words(run) and run not in known:
                yield span
                start = end - 1
        start += 1


def cleaned(message: str, fix: Fix) -> str:
    """A message without trailers, addresses, hashes, diffs or the fix's code."""
    text = message[:_MAX_CHARS].replace("\r\n", "\n")
    text = re.sub(r"(?m)^(?:diff --git |--- a/|@@ -\d).*\n?(?:(?:[-+ @\\]|index ).*\n?)*", "", text)
    text = _POINTERS.sub("", _BOOKKEEPING.sub("", text))
    for start, end in reversed(list(leaks(text, fix))):
        text = f"{text[:start]}\0{text[end:]}"
    # What is left of a quotation or a line of code would still give the fix away.
    text = re.sub(r"(?s)```.*?```", lambda block: "" if "\0" in block[0] else block[0], text)
    text = re.sub(r"`[^`\n]*`", lambda span: "\0" if "\0" in span[0] else span[0], text)
    text = re.sub(r"(?m)^(?: {4}|\t|[-+](?! )).*\0.*\n?", "", text)
    lines = (line.rstrip() for line in text.split("\n") if not line.strip() or re.search(r"\w", line))
    paragraphs = (part.strip("\n") for part in re.split(r"\n{2,}", "\n".join(lines)))
    return "\n\n".join(dict.fromkeys(filter(None, paragraphs))).replace("\0", _CUT).lstrip()


def from_message(fix: Fix) -> Prompt:
    description = _description(fix)
    # A merge's commits often say the same again.
    is_thin = len(set(re.findall(r"[^\W\d][\w'.]*", description.lower()))) < MIN_WORDS
    is_thin |= _BRANCH_MERGE.match(fix.message) is not None
    text = f"Make this change to the project:\n\n{description or 'Fix the bug.'}"
    return Prompt(_made_fair(text, description, fix), ["thin-prompt"] if is_thin else [])


def _description(fix: Fix) -> str:
    entry = [line for line in fix.changelog if not _HEADING.fullmatch(line)]
    if len(entry) > _MAX_CHANGELOG_LINES:
        entry = []
    return cleaned("\n".join([fix.message, "", *entry]), fix)


def _made_fair(text: str, description: str, fix: Fix) -> str:
    """The text, with the names and the wording that the tests need and it does not give."""
    files = [
        "\n    ".join([f"{path}{'' if path in fix.before.blobs else ' (a new file)'}", *lines])
        for path, lines in needed_signatures(fix, description).items()
    ]
    texts = [f"    {each}" for each in expected_texts(fix, description)]
    lists = {"The tests will use these names:": files, "The tests expect this wording:": texts}
    parts = ("\n".join([heading, "", *lines]) for heading, lines in lists.items() if lines)
    return "\n\n".join([text, *parts]) + "\n"


_INSTRUCTIONS = """\
You are shown a commit that fixed a bug or added a feature, and the tests that came with it. Write the issue \
that one of its users could have filed before that commit. Say what happens and what should happen, with \
a short example of use, and give every behaviour and message that the tests check. Do not say how to fix it, \
quote none of the fix, and do not mention the commit or its tests. Reply with the issue's text alone."""


def from_model(fix: Fix, ask: Callable[[list[Message]], str]) -> Prompt | None:
    """A model's bug report. None if two drafts in a row gave the fix away, or said too little."""
    shown = f"{_description(fix)}\n\n# The fix\n{_diff(fix.source)}\n\n# Its tests\n{_diff(fix.tests)}"
    messages = [Message("system", _INSTRUCTIONS), human(shown)]
    for _ in range(2):
        draft = ask(messages).strip()[:_MAX_CHARS]
        quoted = [draft[start:end] for start, end in leaks(draft, fix)]
        if not quoted and len((report := cleaned(draft, fix)).split()) >= MIN_WORDS:
            return Prompt(_made_fair(report, report, fix), ["model-written"])
        fault = f"That quotes the fix: {'; '.join(quoted)}" if quoted else "That says too little"
        messages = [*messages, Message("assistant", draft or _CUT), human(f"{fault}. Write the issue again.")]
    return None


def _diff(edits: list[Edit]) -> str:
    diffs = (
        difflib.unified_diff(before.splitlines(), after.splitlines(), path, path, lineterm="")
        for path, before, after in edits
    )
    return clip("\n".join(line for diff in diffs for line in diff), _MAX_CHARS)
