"""Telling why an agent that sent nothing did not: its own fault, or no way to the gateway from where it ran.

bonsai can try the gateway from the sandbox, but not from a container or a network that the agent's command
starts. There it goes by the command, and by what the agent printed.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bonsai_eval.agents.outside.preset import Program, fill

# Run in the sandbox with the gateway's port. Any HTTP answer will do.
PROBE = """import socket, sys
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])), 10)
link.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
sys.exit(not link.recv(1))"""

_NO_CONNECTION = re.compile(
    "connection ?(refused|error)|econnrefused|enetunreach|network is unreachable|no route to host"
    "|(cannot|could ?n[o']t|failed to|unable to) connect|connecterror|error sending request|fetch failed",
    re.IGNORECASE,
)
_WRAPPER = re.compile(
    r"\b(apptainer|bwrap|docker|firejail|kubectl|nerdctl|netns|nsenter|nsjail|podman|sandbox-exec|singularity"
    r"|ssh|systemd-run|unshare)\b"
)
_SCRIPT_BYTES = 2**16


def ran_out_of_reach(program: Program, printed: str, port: str) -> bool:
    """Whether it could not connect, and either names the gateway's port or was started through a wrapper."""
    failures = [line for line in printed.splitlines() if _NO_CONNECTION.search(line)]
    if any(re.search(rf"\b{port}\b", line) for line in failures):
        return True
    return bool(failures) and any(map(_WRAPPER.search, _commands(program)))


def _commands(program: Program) -> Iterator[str]:
    """The words of the agent's command, and the start of each script in its root that they name."""
    for word in (*program.preset.command, *program.spec.args):
        yield word
        for name in re.findall(r"\{root}/[^\s:;'\"]+", word):
            with suppress(OSError), Path(fill(name, {"root": str(program.root)})).open("rb") as script:
                yield script.read(_SCRIPT_BYTES).decode(errors="replace")
