"""Requests in the masked form in which they are recorded and compared.

Masks take out secrets, and whatever differs from one run to the next.
"""

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.messages import Message, ToolCall
from bonsai_eval.core.provider import Lane, Request
from bonsai_eval.core.secrets import NO_SECRETS, REDACTED, Secrets, unnamed
from bonsai_eval.core.text import well_formed
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.replay.output import comparable
from bonsai_eval.models.replay.recording import RecordedCall, Speaker

PATTERN_SECONDS = 5
IGNORED = "<ignored>"

# Stricter than core/secrets.py: a reply that writes `password = ...` into a file must still work when played.
_SECRET = re.compile(
    r"""\b(?:sk-[\w-]{20,}|gh[oprsu]_\w{30,}|github_pat_\w{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}
           |xox[abprs]-[\w-]{10,}|hf_[A-Za-z0-9]{30,}|(?<![\w-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)
      | (?<=Bearer\ )[\w.~+/=-]{20,}
      | -----BEGIN\ [A-Z ]*PRIVATE\ KEY-----[A-Za-z0-9+/=\s\\]+-----END\ [A-Z ]*PRIVATE\ KEY-----""",
    re.VERBOSE,
)
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: [AP]M)?(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{3,4}\b)?"
_Masks = list[tuple[re.Pattern[str], str]]

_RUNS_GIT = re.compile(r"(?:\b|\\n)git ")
# Output that is sent as the user's: a command's by Aider, and a background task's by Claude Code.
_QUOTES_OUTPUT = re.compile(r"\AOutput from |\AI ran this command:|^<task-notification>$", re.MULTILINE)
# Gemini CLI lists skills in the order in which it happens to find them: each list, and what parts its items.
_SKILL_LISTS = (
    (
        r"(?s)(`activate_skill` tool with[^<]{0,40}<available_skills>\n  <skill>)(.*?)(\n</available_|\Z)",
        "\n  <skill>",
    ),
    (r"(\AActivates a specialized agent skill by name \(Available: )([^)]*)", ", "),
    (r'("enum": \[)([^\[\]]*)(\], "description": "The name of the skill to activate)', ", "),
)
_NOT_PARAMETERS = ("name", "description", "cache_control")
# For a server that the provider is to call, such as a remote MCP server.
_CREDENTIAL = re.compile(r'("(?:authorization(?:_token)?|(?:x-)?api[_-]key)": )"(?:[^"\\]|\\.)*"', re.I)


def _compiled(*masks: tuple[str, str]) -> _Masks:
    return [(re.compile(pattern), replacement) for pattern, replacement in masks]


_ANYWHERE = _compiled(
    (r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b", "<id>"),
    (rf"(?<!\d)(?:19|20)\d\d[-/]\d\d[-/]\d\d(?!\d)(?:[T ]{_CLOCK})?", "<date>"),
    (rf"\b(?:{_DAY},? )?(?:\d\d? )?{_MONTH} (?: ?\d\d?,? )?20\d\d\b(?: {_CLOCK})?", "<date>"),
    (rf"\b(?:{_DAY} )?{_MONTH}  ?\d\d? {_CLOCK}(?: 20\d\d\b)?(?: [+-]\d{{4}})?", "<date>"),
    (
        r"(?<=/)(?:tmp\.[A-Za-z0-9]{10}|tmp[a-z0-9_]{8}|pytest-of-[\w.-]+/pytest-\d+|go-build\d+|box-[0-9a-f]{12})\b",
        "<temp>",
    ),
    (r"\b(127\.0\.0\.1|localhost):[3-6]\d{4}\b", r"\1:<port>"),
    (r"(<location>)/[^<\n]{1,1000}(?=/bundle/builtin/)", r"\1<program>"),
    # What agent programs say of the machine, and digests, which would hide what really changed.
    (r"(OS Version: |Platform: |- Shell: |<shell>|<timezone>|<system_information>\n)[^<\n]+", r"\1<machine>"),
    (r"(cc_version=\d+\.\d+\.\d+\.|cch=|Recent commits:\n)[0-9a-f]{3,40}\b", r"\1<id>"),
)
# Only in what commands print: in a prompt or an instruction, "wait 1.5 s" means what it says.
_IN_OUTPUT = _compiled(
    (r"\b\d\d?:\d\d:\d\d(?:[.,]\d+)?\b", "<time>"),
    (r"(?<![\w.])(?:\d+m ?)?\d+\.\d+ ?(?:[nµum]?s|secs?|seconds)\b", "<time>"),
    (r"(?i)(\b(?:in|took|time:|duration:?|elapsed:?) |\()\d+ ?(?:[nµum]?s|secs?|seconds?)\b", r"\1<time>"),
    (r'(duration_ms:? |"Elapsed": ?|"duration_seconds": ?)[\d.]+', r"\1<time>"),
    (r"\b0x[0-9a-f]{8,}\b", "<address>"),
    (r"(?i)\b(pid[ :=]+|goroutine |node:|session ID |Original token count: )\d+", r"\1<id>"),
    (r"(Chunk ID: |\bcommit |\[[\w/-]+ (?=[0-9a-f]{7,12}\]))[0-9a-f]{6,40}\b", r"\1<id>"),
    (r"(thread '[^'\n]{0,200}') \(\d+\)", r"\1"),
    (r"(?<=-)[0-9a-f]{16}\b", "<id>"),
    # Test runners pad a heading to a fixed width, so its rule varies with the time written in it.
    (r"(?m)^={3,}(?= .*<time>)|(?<=<time> )={3,}$", "==="),
)


@dataclass(frozen=True, slots=True)
class Masks:
    places: Mapping[str, str]  # By name: the trial's own paths, addresses and tokens.
    exact: Sequence[str] = ()  # The task's own prompts, whose dates and ids are not masked.
    redacted: Sequence[str] = ()
    ignored: Sequence[str] = ()
    without_key: Callable[[str], str] = str
    secrets: Secrets = NO_SECRETS  # The agent's.

    def hide(self, text: str) -> str:
        """Mask secrets and the trial's paths. A reply gets only this, since it must work when played."""
        text = self.secrets.redact(self.without_key(well_formed(text)))
        if places := _spellings(tuple(self.places.items())):
            text = places[0].sub(lambda found: places[1][found[0]], text)
        return _SECRET.sub(REDACTED, _replaced(self.redacted, REDACTED, text))

    def fill(self, text: str) -> str:
        """Undo `hide`, with this trial's paths and secrets."""
        text = self.secrets.restore(text)
        return re.sub(r"<bonsai:([\w-]+)>", lambda found: self.places.get(found[1], found[0]), text)

    def hide_ignored(self, text: str) -> str:
        """`hide`, and also mask what the suite's patterns tell a replay to ignore."""
        return _replaced(self.ignored, IGNORED, unnamed(self.hide(text)))

    def normalize(self, text: str, role: str) -> str:
        """Mask everything that varies between runs, so that equal requests compare equal."""
        text = self.hide_ignored(text)
        if role == "system" and "skill" in text:
            text = _with_skills_sorted(text)
        if role == "user" and (words := max((w for w in self.exact if w in text), key=len, default="")):
            before, _, after = text.rpartition(words)
            return _masked(_ANYWHERE, before) + words + _masked(_ANYWHERE, after)
        text = _masked(_ANYWHERE, text)
        return _masked(_IN_OUTPUT, text) if role in ("tool", "note") else text


@lru_cache(maxsize=64)
def _spellings(places: tuple[tuple[str, str], ...]) -> tuple[re.Pattern[str], dict[str, str]] | None:
    """A pattern for the places, and each match's placeholder. A path may also be JSON-escaped."""
    names = {
        spelling: f"<bonsai:{name}>"
        for name, value in reversed(places)
        for spelling in (well_formed(value), json.dumps(value)[1:-1])
        if value
    }
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return (re.compile(rf"(?:{choices})(?![\w-])"), names) if names else None


def _with_skills_sorted(text: str) -> str:
    for pattern, between in _SKILL_LISTS:
        if found := re.search(pattern, text):
            text = (
                text[: found.start(2)] + between.join(sorted(found[2].split(between))) + text[found.end(2) :]
            )
    return text


def _masked(masks: _Masks, text: str) -> str:
    for pattern, replacement in masks:
        text = pattern.sub(replacement, text)
    return text


def _replaced(patterns: Sequence[str], stand_in: str, text: str) -> str:
    for pattern in patterns:
        import regex  # Unlike `re`, it can be given a time limit.

        try:
            text = regex.sub(pattern, lambda found: found[0] and stand_in, text, timeout=PATTERN_SECONDS)
        except (TimeoutError, MemoryError):
            raise Fault(
                f"the [replay] pattern `{pattern}` did not end within {PATTERN_SECONDS} s; "
                "look for nested repetition in it"
            ) from None
    return text


class MaskedMessage(NamedTuple):
    role: Speaker
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False


class MaskedTool(NamedTuple):
    name: str
    description: str
    parameters: str


class MaskedRequest(NamedTuple):
    lane: Lane
    settings: str
    tools: tuple[MaskedTool, ...]
    messages: list[int]  # Indexes into `RequestMasker.messages`.

    def key(self) -> tuple[object, ...]:
        # A request without tools may be in either lane, by whether it came before the first with tools.
        lane = "main" if self.lane == "side" else self.lane
        return lane, self.settings, self.tools, hashlib.sha256(array("L", self.messages)).digest()


class RequestMasker:
    """Masks one trial's requests, numbering each distinct message and masking it once. Not thread-safe.

    In a replay the suite's patterns are applied once more, to both sides, since they may be newer than the
    recording.
    """

    def __init__(self, masks: Masks, *, replaying: bool) -> None:
        self.messages: list[MaskedMessage] = []
        self._masks, self._replaying = masks, replaying
        self._numbers: dict[MaskedMessage, int] = {}
        self._seen: dict[MaskedMessage, int] = {}
        self._git_calls: set[str] = set()  # By id.
        self._tools: tuple[object, tuple[MaskedTool, ...]] = (), ()
        self._latest: dict[Lane, tuple[list[Message], list[int]]] = {}

    def mask(self, request: Request, labels: Mapping[str, str]) -> MaskedRequest:
        messages = _in_call_order(request.messages) if request.wire else list(request.messages)
        earlier, numbers = self._latest.get(request.lane, ([], []))
        if messages[: len(earlier)] != earlier:
            numbers = []
        numbers = numbers + [
            self.add_live(_unmasked(message, request)) for message in messages[len(numbers) :]
        ]
        self._latest[request.lane] = messages, numbers
        wire = request.wire
        declared = list(FORMATS[wire.format].declared_tools(wire.body).values()) if wire else []
        if request.tools and (request.tools, declared) != self._tools[0]:
            tools = _tools(request, declared)
            self._tools = (
                (request.tools, declared),
                tuple(MaskedTool(*map(self._normalized, tool)) for tool in tools),
            )
        settings = self._normalized(_settings(request, labels))
        return MaskedRequest(request.lane, settings, self._tools[1] if request.tools else (), numbers)

    def add_live(self, said: MaskedMessage) -> int:
        """The number of a message from this run."""
        if said not in self._seen:
            self._seen[said] = self._number(said, lambda text: self._normalized(text, said.role))
        return self._seen[said]

    def add_recorded(self, said: MaskedMessage) -> int:
        """The number of a message from the recording, which is normalized already."""
        return self._number(said, self._masks.hide_ignored)

    def _number(self, said: MaskedMessage, mask: Callable[[str], str]) -> int:
        calls = tuple(ToolCall(mask(call.id), mask(call.name), mask(call.arguments)) for call in said.calls)
        said = MaskedMessage(
            said.role, mask(said.text), calls, mask(said.call_id or "") or None, said.is_error
        )
        if self._replaying:
            said = self._comparable(said)
        if self._numbers.setdefault(said, len(self.messages)) == len(self.messages):
            self.messages.append(said)
        return self._numbers[said]

    def _comparable(self, said: MaskedMessage) -> MaskedMessage:
        self._git_calls.update(call.id for call in said.calls if _RUNS_GIT.search(call.arguments))
        quoted = said.role == "user" and bool(_QUOTES_OUTPUT.search(said.text))
        if said.role not in ("tool", "note") and not quoted:
            return said
        text = said.text
        if in_json := '"output":' in text:  # As Codex and mini-swe-agent send it.
            text = _masked(_ANYWHERE, text.replace("\\n", "\n").replace("\\t", "\t"))
            text = re.sub(r'"output": ?"', "\\g<0>\n", text)
        if in_json or quoted:
            text = _masked(_IN_OUTPUT, text)
        return said._replace(text=comparable(text, from_git=said.call_id in self._git_calls))

    def _normalized(self, text: str, role: Speaker = "system") -> str:
        text = self._masks.normalize(text, role)
        return self._masks.hide_ignored(text) if self._replaying else text


def tool_calls(calls: Sequence[RecordedCall]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(call.id, call.name, call.arguments) for call in calls)


def _unmasked(message: Message, request: Request) -> MaskedMessage:
    role: Speaker = "note" if message.origin == "runner" and not request.wire else message.role
    return MaskedMessage(role, message.text, message.calls, message.call_id, message.is_error)


def _in_call_order(messages: Sequence[Message]) -> list[Message]:
    """A program that runs calls together may list their results as they finish."""
    runs = groupby(messages, key=lambda message: message.role == "tool")
    return [message for _, run in runs for message in sorted(run, key=lambda each: each.call_id or "")]


def _tools(request: Request, declared: Sequence[Mapping[str, Any]]) -> Iterator[MaskedTool]:
    """On the wire a tool has more than a schema, such as a grammar, `strict` or a hosted tool's options."""
    rest = [{key: each[key] for key in each if key not in _NOT_PARAMETERS} for each in declared]
    for at, tool in enumerate(request.tools):
        yield MaskedTool(tool.name, tool.description, _json(rest[at] if rest else tool.parameters))


def _settings(request: Request, labels: Mapping[str, str]) -> str:
    wire = request.wire
    sent = (
        {key: wire.body[key] for key in wire.body.keys() - FORMATS[wire.format].not_settings} if wire else {}
    )
    own = {
        "lower_effort": request.lower_effort,
        "schema": request.schema,
        "model": wire and wire.model,
        **labels,
    }
    settings = sent | {k: v for k, v in own.items() if v}
    return _json(dict(sorted(settings.items())))


def _json(value: Any) -> str:
    return _CREDENTIAL.sub(rf'\1"{REDACTED}"', json.dumps(value, ensure_ascii=False))
