"""The process that starts a sandbox's commands, and kills them all when its socket to the runner closes.

It runs as a script in a bare interpreter, once per sandbox, so it imports only what loads in no time.
Under bubblewrap it is process 1, which nothing inside can signal.

Processes are recognised by a mark: their soft limit on file locks, which Linux has long ignored. Children
inherit it through `setsid`, double forks and `env -i`, and it outlasts this process. Other systems have
only process groups.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import select
import sys
import time

MARKS = sys.platform == "linux"
READY = b"\0"  # Unlike any error message, which arrives on the same socket.
LEAVE = b"L"  # From the runner: exit, and kill nothing.
STARTED = b"S"  # Followed by the process id,
EXITED = b"X"  # or by the exit code,
NUMBER_BYTES = 4  # in this many bytes.
RLIMIT_LOCKS = 10
_PR_SET_DUMPABLE = 4
_CENSUS_SECS = 0.05
_KILL_SECS = 5


def encode(kind: bytes, number: int) -> bytes:
    return kind + number.to_bytes(NUMBER_BYTES)


def kill_marked(marks: range) -> None:
    """Kill the processes that bear one of these marks, and wait until they are dead."""
    deadline = time.monotonic() + _KILL_SECS
    seen: set[int] = set()
    while MARKS and time.monotonic() < deadline:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        killed = {pid for pid in pids if _kill_if_marked(pid, marks)}
        if killed <= seen:  # Otherwise look again: a new one may have forked before it died.
            if all(map(_is_dead, killed)):
                return
            time.sleep(0.001)
        seen |= killed


def _kill_if_marked(pid: int, marks: range) -> bool:
    try:
        if sys.platform != "linux" or resource.prlimit(pid, RLIMIT_LOCKS)[0] not in marks:
            return False
        os.kill(pid, _signal.SIGKILL)
    except OSError:
        return False
    return True


def _is_dead(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2][:1] == b"Z"
    except OSError:
        return True


def kill_group(leader: int) -> None:
    try:
        os.killpg(leader, _signal.SIGKILL)
    except OSError:
        return


def _set_mark(mark: int) -> None:
    if MARKS:
        resource.setrlimit(RLIMIT_LOCKS, (mark, resource.getrlimit(RLIMIT_LOCKS)[1]))


def _become_command(channel: int, streams: list[int]) -> None:
    """In the forked child: read what to run from the command's own socket, and run it."""
    code, subject = 126, b"sandbox"
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGHUP, _signal.SIGQUIT):
            _signal.signal(number, _signal.SIG_DFL)
        with open(channel, "rb", closefd=False) as request:
            argv, cwd, env, mark, limits = marshal.loads(request.read())
        _set_mark(mark)
        os.write(channel, encode(STARTED, os.getpid()))
        subject = cwd
        os.chdir(cwd)
        subject = argv[0]
        for limit, value in limits:
            resource.setrlimit(limit, (value, value))
        try:
            _execute(argv, env)
        except FileNotFoundError:
            code = 127
            raise
    except (OSError, ValueError) as error:
        os.write(2, b"%s: %s\n" % (subject, str(getattr(error, "strerror", error)).encode()))
    finally:
        os._exit(code)


def _execute(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    # os.execvpe would import `warnings` anew for every command.
    if b"/" not in argv[0]:
        for folder in env[b"PATH"].split(b":"):
            program = os.path.join(folder, argv[0])
            if os.access(program, os.X_OK) and os.path.isfile(program):
                os.execve(program, argv, env)
        raise FileNotFoundError(0, "command not found")
    os.execve(argv[0], argv, env)


def _report_exit(channel: int, code: int) -> None:
    try:
        os.write(channel, encode(EXITED, code))
    except OSError:
        return  # The runner has stopped listening to this command.
    finally:
        os.close(channel)


class _Supervisor:
    def __init__(self) -> None:
        self.runner = _socket.socket(fileno=os.dup(0))
        self.channels: dict[int, int] = {}
        self.groups: list[int] = []

    def serve(self, max_processes: int) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        self.runner.send(READY)
        while True:
            ready = select.select([0, woken], [], [], _CENSUS_SECS if max_processes else None)[0]
            if woken in ready:
                os.read(woken, 4096)
                self.reap()
            if 0 in ready and not self.start_command():
                return
            if max_processes and sum(map(str.isdigit, os.listdir("/proc"))) > max_processes:
                os.kill(-1, _signal.SIGKILL)

    def start_command(self) -> bool:
        message, attached, _, _ = self.runner.recvmsg(1, _socket.CMSG_SPACE(16))
        if message == LEAVE:
            os._exit(0)
        if not message:
            return False
        channel, *streams = memoryview(attached[0][2]).cast("i")
        for descriptor in (channel, *streams):
            os.set_inheritable(descriptor, False)
        try:
            pid = os.fork()
        except OSError:
            os.write(streams[2], b"sandbox: too many processes to start another\n")
            _report_exit(channel, 126)
        else:
            if pid == 0:
                _become_command(channel, streams)
            self.channels[pid] = channel
            self.groups.append(pid)
        for stream in streams:
            os.close(stream)
        return True

    def reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if pid in self.channels:
                code = os.waitstatus_to_exitcode(status)
                _report_exit(self.channels.pop(pid), code if code >= 0 else 128 - code)


def _refuse_debuggers() -> None:
    """Make this process untraceable. Commands run as the same user, and could otherwise control it."""
    try:
        import _ctypes

        prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[attr-defined,arg-type,unused-ignore]
        _ctypes.call_function(prctl, (_PR_SET_DUMPABLE, 0, 0, 0, 0))  # type: ignore[attr-defined,unused-ignore]
    except (ImportError, OSError):
        return


def _main(first_mark: int, end_mark: int, max_processes: int) -> None:
    is_init = os.getpid() == 1  # Its exit kills the rest, and only there does -1 mean just the sandbox.
    _set_mark(first_mark)
    if is_init:
        _refuse_debuggers()
    supervisor = _Supervisor()
    try:
        supervisor.serve(max_processes if is_init else 0)
    finally:
        if not is_init:
            for leader in supervisor.channels if MARKS else supervisor.groups:
                kill_group(leader)
            kill_marked(range(first_mark + 1, end_mark))
    os._exit(0)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
