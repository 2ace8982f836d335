"""A request that the gateway turns down, in a shape that the clients of all three formats read."""

import json
import math

from bonsai_eval.core.provider import ProviderError, WireName
from bonsai_eval.gateway.streams import frame

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Refusal(Exception):
    def __init__(
        self, status: int, cause: str, *, body: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(cause)
        self.status = status
        kind = _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        self._error = {"type": kind, "code": kind, "message": f"bonsai gateway: {cause}"}
        self.body = body or json.dumps({"type": "error", "error": self._error})
        self.headers: dict[str, str] = {}
        if retry_after is not None:
            # SDKs take a wait of zero for no advice, and choose a longer one.
            self.headers["retry-after-ms"] = str(max(round(1000 * retry_after), 1))
            self.headers["retry-after"] = str(math.ceil(retry_after))

    @classmethod
    def passing_on(cls, error: ProviderError) -> "Refusal":
        """The provider's own status and words, by which programs know to retry or to compact."""
        status = error.status or (503 if error.kind == "transient" else 400)
        return cls(status, str(error), body=error.body, retry_after=error.retry_after)

    def as_event(self, format: WireName) -> bytes:
        """For a stream that has begun."""
        if format == "openai":
            return frame(self._error | {"type": "error"})
        return frame({"error": self._error} | ({"type": "error"} if format == "anthropic" else {}))
