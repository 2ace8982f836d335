"""A streamed answer on its way back to an outside agent."""

import json
import re

from bonsai_eval.core.provider import Wire
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.live.endpoint import Key

_EVENT_END = re.compile(rb"\r?\n\r?\n")


class Relay:
    """Reads a stream's events, and passes each one on once it is whole and free of the key."""

    def __init__(self, wire: Wire, reader: Reader, key: Key) -> None:
        self._wire, self._reader, self._key = wire, reader, key
        self._hides_usage = hides_usage(wire)
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> None:
        resume, start = max(len(self._rest) - 3, 0), 0
        self._rest += chunk
        body: list[str] = []
        ending: list[str] = []
        for found in _EVENT_END.finditer(self._rest, resume):
            event = self._key.redact(self._rest[start : found.end()].decode(errors="replace"))
            start = found.end()
            if self._read(event):
                (ending if self._reader.finished or self._reader.failed else body).append(event)
        del self._rest[:start]
        for events, is_ending in ((body, False), (ending, True)):
            if events and self._wire.body.get("stream"):
                self._wire.pass_on("".join(events).encode(), is_ending)

    def end(self) -> None:
        """Some servers leave out the blank line after their last event."""
        if self._rest.strip() and self._reader.finished:
            self.feed(b"\n\n")

    def _read(self, event: str) -> bool:
        """Whether the agent is to see it."""
        data = "\n".join(line[5:] for line in event.split("\n") if line.startswith("data:")).strip()
        if data in ("", "[DONE]"):
            return True
        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError):
            parsed = None
        self._reader.read_event(parsed)
        # A client that did not ask for usage does not expect a chunk without choices.
        return not (
            self._hides_usage
            and isinstance(parsed, dict)
            and parsed.get("usage")
            and not parsed.get("choices")
        )


def hides_usage(wire: Wire) -> bool:
    """Whether the stream would lack its usage, unless that is asked for on the agent's behalf."""
    asked = (wire.body.get("stream_options") or {}).get("include_usage") is True
    return wire.format == "openai-chat" and bool(wire.body.get("stream")) and not asked
