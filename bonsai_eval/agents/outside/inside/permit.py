"""A program's hook: asks the runner about the tool call on stdin, and exits with 2 unless it may run.

Usage: permit.py URL. Any Python 3 must be able to run it.
"""

import sys
import time
from contextlib import suppress
from http.client import HTTPConnection

_LOG_TAIL_BYTES, _LOG_TRIES = 2**24, 40


def with_status(body: bytes) -> bytes:
    """Add how a command in Codex's `exec` ended, which only its session's log says, and a moment later."""
    if b'"PostToolUse"' not in body:
        return body
    import json

    call = json.loads(body)
    id = call.get("tool_use_id", "")
    if call.get("tool_name") != "Bash" or not id.startswith("exec-") or not call.get("transcript_path"):
        return body
    for _ in range(_LOG_TRIES):
        with open(call["transcript_path"], "rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LOG_TAIL_BYTES))
            for line in log:
                if ('"type":"CommandExecution","id":"' + id + '"').encode() in line and line.endswith(b"\n"):
                    call["tool_response"] = {"isError": json.loads(line)["payload"]["item"]["exit_code"] != 0}
                    return json.dumps(call).encode()
        time.sleep(0.05)
    return body


def denial(url: str) -> bytes:
    _, _, address, path = url.split("/", 3)
    body = sys.stdin.buffer.read()
    with suppress(Exception):  # Another version keeps another log.
        body = with_status(body)
    try:
        connection = HTTPConnection(address)
        connection.request("POST", "/" + path, body)
        response = connection.getresponse()
        return b"" if response.status == 204 else response.read() or b"permission denied"
    except Exception:
        return b"permission denied: bonsai did not answer"


if __name__ == "__main__":
    reason = denial(sys.argv[1])
    sys.stderr.buffer.write(reason)
    sys.exit(2 if reason else 0)
