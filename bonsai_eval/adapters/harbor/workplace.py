"""A Harbor environment as the place where the built-in agent works."""

import os
from contextlib import AbstractContextManager, nullcontext

from bonsai_eval.adapters.harbor.files import RemoteFiles
from bonsai_eval.adapters.harbor.shell import NoAnswer, Shell
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.workspace.sandbox.base import Command, Finished, Sandbox
from bonsai_eval.workspace.sandbox.job import KILLED

_LONGEST_SECS = 86_400
# Harbor's own time limit stops only its client, so a watcher inside kills the command's process group.
# Output goes to a file, which a server that outlives the command can keep without holding up the answer.
# The command may itself kill every `sleep`, or empty /tmp.
_RUN = r"""
out=${TMPDIR:-/tmp}/bonsai-$1 seconds=$2 half=$3 folder=$4; shift 4
set -m
: >"$out" && exec 3<"$out"
(cd -- "$folder" && export TMPDIR=${TMPDIR:-/tmp} && exec "$@") >"$out" 2>&1 </dev/null 3<&- &
job=$!
echo "$job" >"$out.job"
[ -e "$out.stop" ] && kill -9 -"$job"
(until sleep "$seconds" || [ $? -lt 128 ]; do :; done
 : >"$out.stop"; kill -9 -"$job") >/dev/null 2>&1 </dev/null &
watcher=$!
wait "$job"; code=$?
kill -9 -"$watcher"
[ -e "$out.stop" ] && code=stopped
[ -e "$out" ] || cat <&3 >"$out"
size=$(($(wc -c <"$out")))
echo "$code $size"
if [ "$size" -gt $((2 * half)) ]; then
  head -c "$half" "$out"; printf '\n[... %s bytes cut ...]\n' $((size - 2 * half)); tail -c "$half" "$out"
else head -c "$size" "$out"; fi
rm -f "$out" "$out.job" "$out.stop"
"""
_STOP = 'out=${TMPDIR:-/tmp}/bonsai-$1; : >"$out.stop"; read -r job <"$out.job" && kill -9 -"$job"'


class HarborWorkplace:
    """Nothing is ever closed: what the agent starts is still running when the verifier comes."""

    databases: tuple[str, ...] = ()

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.files = RemoteFiles(shell, os.fsdecode(shell.ask("pwd")[1]).removesuffix("\n"))

    @property
    def sandbox(self) -> Sandbox:
        raise Fault("a Harbor environment has no folders on this machine")

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def run(self, command: Command, cancel: CancelToken) -> Finished:
        name, seconds = os.urandom(8).hex(), command.timeout or _LONGEST_SECS
        settings = (name, f"{seconds:g}", str(command.max_output // 2), command.cwd)
        answer = self._shell.send(_RUN, *settings, *command.argv, seconds=seconds)
        try:
            with cancel.on_cancel(lambda: self._shell.send(_STOP, name)):
                status, _, output = answer.result()[1].partition(b"\n")
        except NoAnswer:
            self._shell.ask(":")  # If this is answered, the command only killed the shell that watched it.
            status, output = b"", b""
        code, _, size = status.partition(b" ")
        text, truncated = output.decode(errors="replace"), int(size or 0) > command.max_output
        if code == b"stopped":
            cancelled = cancel.cancelled
            return Finished(None, text, timed_out=not cancelled, cancelled=cancelled, truncated=truncated)
        return Finished(int(code or KILLED), text, truncated=truncated)
