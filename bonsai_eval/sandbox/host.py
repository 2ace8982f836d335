"""Commands on a machine that is itself the sandbox, such as a benchmark's container."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakSet

from bonsai_eval.core.errors import BonsaiError, Fault
from bonsai_eval.core.policy import Network
from bonsai_eval.core.secrets import is_secret_name
from bonsai_eval.sandbox import supervisor
from bonsai_eval.sandbox.base import Command
from bonsai_eval.sandbox.bubblewrap import find_bwrap
from bonsai_eval.sandbox.environment import NO_TERMINAL
from bonsai_eval.sandbox.job import Job
from bonsai_eval.sandbox.layout import Place
from bonsai_eval.sandbox.supervised import Supervised

# The user namespace keeps even root from going back to the host's network.
_OFFLINE = ("--unshare-user", "--unshare-net", "--dev-bind", "/", "/", "--")

# With these a program would find a model, or a cloud's credentials, without the gateway.
_MODEL_SETTINGS = (
    *("ANTHROPIC_", "OPENAI_", "BONSAI_", "GEMINI_", "GOOGLE_GEMINI_", "GOOGLE_GENAI_", "AZURE_OPENAI_"),
    *("CLAUDE_CODE_USE_", "AWS_CONTAINER_"),
)


def network_wrapper(network: Network) -> list[str]:
    """The words to put before a program to enforce the policy. Raises if it cannot be enforced."""
    if network == "allow":
        return []
    try:
        wrapper = [find_bwrap(), *_OFFLINE]
        probe = subprocess.run(
            [*wrapper, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True
        )
        if probe.returncode != 0:
            raise Fault(probe.stderr.decode(errors="replace").strip() or "bubblewrap does not work here")
    except Fault as cause:
        raise BonsaiError(
            f"network `deny` cannot be enforced: {cause}; mend that, or set the network to `allow` "
            "and restrict it from outside"
        ) from None
    return wrapper


class Host(Supervised):
    """Runs commands directly, with the machine's own environment less its secrets."""

    def __init__(self, place: Place, wrapper: Sequence[str]) -> None:
        env = {
            name: value
            for name, value in os.environ.items()
            if not (is_secret_name(name) or name.startswith(_MODEL_SETTINGS))
        }
        env |= {"TMPDIR": str(place.folders.tmp), **NO_TERMINAL}
        self._jobs: WeakSet[Job] = WeakSet()  # A job lives for as long as something holds its output open.
        super().__init__(place.worktree, {"PATH": os.defpath, **env}, {}, wrapper=wrapper)

    def job(self, command: Command) -> Job:
        job = super().job(command)
        self._jobs.add(job)
        return job

    def leave(self) -> None:
        """Let whatever still runs outlive this process."""
        for descriptor in [each for job in self._jobs for each in list(job.readers)]:
            # A service whose output nobody read would die of SIGPIPE. The reader ends when the service does.
            with suppress(OSError):
                subprocess.run(
                    ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"],
                    stdin=descriptor,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        with suppress(OSError):
            self._socket.sendall(supervisor.LEAVE)
        self._process.wait()
        self._socket.close()
