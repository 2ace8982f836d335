"""Taking a container command's status lines out of its output."""

from collections.abc import Callable


class StatusLineFilter:
    """Passes a stream on, less the lines that start with the token."""

    def __init__(
        self, token: bytes, output: Callable[[bytes], None], notice: Callable[[bytes], None]
    ) -> None:
        self._token, self._output, self._notice = token, output, notice
        self._held = b""

    def __call__(self, data: bytes) -> None:
        text = self._held + data
        while (start := text.find(self._token)) >= 0 and (end := text.find(b"\n", start)) >= 0:
            self._output(text[:start])
            self._notice(text[start + len(self._token) : end])
            text = text[end + 1 :]
        # Only the end of the text can be the start of such a line.
        start = text.rfind(self._token[:1], -len(self._token) - 4)
        if not data or start < 0:
            start = len(text)
        self._held = text[start:]
        self._output(text[:start])
        if not data:
            self._notice(b"")
