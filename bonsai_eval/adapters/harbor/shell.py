"""Running scripts in a Harbor environment, from the threads of the agent's loop."""

import asyncio
import base64
import contextvars
import re
import shlex
from concurrent.futures import Future
from typing import TYPE_CHECKING

from bonsai_eval.core.errors import Fault
from bonsai_eval.core.text import clip

if TYPE_CHECKING:
    from harbor.environments.base import BaseEnvironment

MAX_LINE_BYTES = 125_000  # Linux passes no argument of more than 128 KiB.
PATIENCE_SECS = 120
# Environments return text, some with their own warnings in it, so bytes travel as framed base64.
_FRAME = 'set -- {arguments}; printf "<<"; ({script}) 2>/dev/null | base64; echo ">>${{PIPESTATUS[*]}}"'
_ANSWER = re.compile(r"<<([A-Za-z0-9+/=\s]*)>>(\d+) 0")


class NoAnswer(Fault):
    """The script was killed, or the environment is gone."""


class Shell:
    """Made in the event loop's thread, and used from any other."""

    def __init__(self, environment: "BaseEnvironment") -> None:
        self._environment = environment
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # Harbor keeps a phase's variables there.

    def ask(self, script: str, *arguments: str, seconds: float = 0) -> tuple[int, bytes]:
        """The exit code and stdout of a bash script, which may take `seconds` longer than a quick one."""
        return self.send(script, *arguments, seconds=seconds).result()

    def send(self, script: str, *arguments: str, seconds: float = 0) -> Future[tuple[int, bytes]]:
        line = _FRAME.format(script=script, arguments=shlex.join(arguments))
        if len(line.encode()) > MAX_LINE_BYTES:
            raise ValueError("the command is too long; write it to a file and run that")
        work = self._exchange(line, int(seconds) + PATIENCE_SECS)
        return self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    async def _exchange(self, line: str, seconds: int) -> tuple[int, bytes]:
        try:
            result = await self._environment.exec(command=line, timeout_sec=seconds)
        except Exception as error:
            raise Fault(
                f"Harbor's environment failed: {type(error).__name__}: {clip(str(error), 300)}"
            ) from error
        if answer := _ANSWER.search(result.stdout or ""):
            return int(answer[2]), base64.b64decode(answer[1])
        said = clip(f"{result.stdout or ''}{result.stderr or ''}".strip(), 300)
        raise NoAnswer(f"Harbor's environment, which needs bash and base64, gave no answer: {said}")
