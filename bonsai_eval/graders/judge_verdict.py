"""Reading a judge's reply. Only a whole reply in the schema is a verdict: nothing is searched for in it."""

import json
from collections.abc import Iterable

from bonsai_eval.core.provider import Reply
from bonsai_eval.core.text import clip
from bonsai_eval.graders.base import Verdict
from bonsai_eval.graders.showing import quoted

# The reason is first, so that the verdict follows from it.
SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "verdict": {"type": "string", "enum": ["pass", "fail"]}},
    "required": ["reason", "verdict"],
    "additionalProperties": False,
}
_REASON_CHARS = 1000


def verdict_in(reply: Reply, shown: Iterable[str]) -> Verdict:
    text = reply.message.text
    if reply.finish != "stop" or reply.message.calls:
        ending = "tool_calls" if reply.message.calls else reply.finish
        return Verdict("inconclusive", f"the judge's reply is no verdict: it ended with `{ending}`")
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)  # Not a dict, which would hide a repeated key.
    except (ValueError, RecursionError):
        pairs = None
    fields = dict(pairs) if isinstance(pairs, tuple) and len(pairs) == 2 else {}
    reason, verdict = fields.get("reason"), fields.get("verdict")
    if not isinstance(reason, str) or verdict not in ("pass", "fail"):
        return Verdict("inconclusive", f"the judge's reply is malformed: {quoted(text)}")
    if verdict == "pass" and any(_offers(part, reason) for part in shown):
        cause = "the judge repeated a verdict that is written in the evidence"
        return Verdict("inconclusive", cause, retryable=False)
    details = " ".join(clip(reason, _REASON_CHARS).split()) or "the judge gave no reason"
    return Verdict("passed" if verdict == "pass" else "failed", details)


def _offers(text: str, reason: str) -> bool:
    """Whether the text holds a ready-made verdict with this reason, however it is spaced or quoted."""
    letters = _letters(text)
    spellings = {_letters(reason), _letters(json.dumps(reason))}
    return "verdictpass" in letters and any(f"reason{spelling}" in letters for spelling in spellings)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).lower()
