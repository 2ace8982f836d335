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
_PORT = re.compile(r"(?:(?:localhost|\d\.\d{1,3}|\]|::1):|\bport[ =]|\.\d{1,3}', )(\d{2,5})\b")
# A command that starts a program away from this loopback. A program's name alone is no sign of one.
_WRAPPER = re.compile(
    r"""(?<![\w.-])(?:
        (?:docker|podman|nerdctl|kubectl)(?:[\s-]+compose\b.{0,200}?|\s+container)?\s+(?:run|exec|start|up)\b
      | bwrap\b.{0,2000}?--unshare-(?:net|all)
      | (?:unshare|nsenter|firejail|apptainer|singularity)\s.{0,200}?(?<!\S)(?:--net\b|-[a-z]*n)
      | systemd-run\b.{0,200}?PrivateNetwork
      | netns\s+exec | (?:nsjail|sandbox-exec)\s+- | ssh\s+(?:-|\S+@)
    )|(?:^|\bexec\s+)ssh\s""",
    re.VERBOSE | re.MULTILINE,
)
_SHARED_LOOPBACK = re.compile(r"--net(?:work)?[=\s]+host\b|--share-net\b")
_COMMENT = re.compile(r"(?:^|\s)(?:#|//).*")
_LIST_PUNCTUATION = re.compile(r"""[\\,]\r?\n|["',\[\]]""")
_SCRIPT_BYTES = 2**16


def ran_out_of_reach(program: Program, printed: str, port: str) -> bool:
    """Whether it could not connect, and either names the gateway's port or was started through a wrapper."""
    failures = [line for line in printed.splitlines() if _NO_CONNECTION.search(line)]
    if any(re.search(rf"\b{port}\b", line) for line in failures):
        return True
    if not failures or any(map(_PORT.search, failures)):  # Another port is a service of the agent's own.
        return False
    commands = _LIST_PUNCTUATION.sub(" ", "\n".join(_commands(program)))
    return any(_WRAPPER.search(line) and not _SHARED_LOOPBACK.search(line) for line in commands.splitlines())


def _commands(program: Program) -> Iterator[str]:
    """The agent's command, and the start of each script in its root that it names, less the comments."""
    yield (command := " ".join((*program.preset.command, *program.spec.args)))
    for name in re.findall(r"\{root}/[^\s:;'\"]+", command):
        with suppress(OSError), Path(fill(name, {"root": str(program.root)})).open("rb") as script:
            yield _COMMENT.sub("", script.read(_SCRIPT_BYTES).decode(errors="replace"))
