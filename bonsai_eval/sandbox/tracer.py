"""Runs a command on Linux, and notes every path that it or its children ask the kernel about.

It runs in the sandbox, on the standard library alone: `tracer.py REPORT COMMAND...`. REPORT, in HOME,
gets the paths by kind of use, as JSON. There is none if anything may have gone unseen. A command that cannot
work while traced, since it needs `sudo` or is a debugger, is killed, and so fails. One that fails has a
report only if tracing was not the cause.
"""

import json
import os
import re
import signal
import struct
import sys

# What a call can learn of a path: that it is there, its size and time, its bytes, or all that is below it.
EXISTS, STATUS, CONTENT, TREE, LISTING = "exists", "status", "content", "tree", "listing"
CHANGING = "changing"  # Programs whose answer may differ next time: `date`, and those that used the network.
_PROCESSORS = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# A call's numbers on those processors; the arguments that are paths, each after its folder's descriptor if it
# has one; and what it learns.
_CALLS: list[tuple[tuple[tuple[int, ...], tuple[int, ...]], tuple[tuple[int, ...], ...], str]] = [
    (((21, 80, 83, 89, 133, 137), (43, 49)), ((0,),), EXISTS),  # access chdir mkdir readlink mknod statfs
    (((191, 192, 194, 195), (8, 9, 11, 12)), ((0,),), EXISTS),  # getxattr listxattr
    (((258, 259, 267, 269, 439), (33, 34, 48, 78, 439)), ((0, 1),), EXISTS),  # The same, at a descriptor.
    (((88, 254), (27,)), ((1,),), EXISTS),  # symlink inotify_add_watch
    (((266,), (36,)), ((1, 2),), EXISTS),  # symlinkat
    (((4, 6), ()), ((0,),), STATUS),  # stat lstat
    (((262, 332), (79, 291)), ((0, 1),), STATUS),  # fstatat statx
    (((2, 59, 76, 85, 87), (45, 221)), ((0,),), CONTENT),  # open execve truncate creat unlink
    (((90, 92, 94, 132, 235), ()), ((0,),), CONTENT),  # chmod chown lchown utime utimes
    (((257, 322, 437), (56, 281, 437)), ((0, 1),), CONTENT),  # openat execveat openat2
    (((260, 261, 268, 280, 452), (53, 54, 88, 452)), ((0, 1),), CONTENT),  # fchownat fchmodat utimensat
    (((84,), ()), ((0,),), TREE),  # rmdir
    (((263,), (35,)), ((0, 1),), TREE),  # unlinkat
    (((82, 86), ()), ((0,), (1,)), TREE),  # rename link
    (((264, 265, 316), (37, 38, 276)), ((0, 1), (2, 3)), TREE),  # renameat linkat renameat2
    (((78, 217), (61,)), (), LISTING),  # getdents
    (((42,), (203,)), (), "connect"),
    (((101,), (117,)), (), "ptrace"),
    (((56,), (220,)), (), "clone"),
    # pivot_root chroot mount name_to_handle_at open_tree move_mount, after which paths mean something else.
    (((155, 161, 165, 303, 428, 429), (40, 41, 51, 264, 428, 429)), (), "unseen"),
]
_IO_URING_SETUP = 425  # Refused, as many machines do, since its calls would go unseen.
# A Python build asks whether each source file is a file, which is all that an editable install needs of it.
_PYTHON_BUILD = re.compile(
    rb"(?:get_requires_for_build|prepare_metadata_for_build|build)_editable|\0egg_info\0"
)
# The start of a package manager's command line, after any interpreter and its flags.
_INSTALLER = re.compile(
    rb"(?:[^\0]*(?:python[\d.]*|node)\0(?:-[^\0]*\0)*)?(?:[^\0]*/)?"
    rb"(?:pip[\d.]*|__pip-runner__|uv|poetry|pdm|pipenv|npm|npm-cli|pnpm|yarn(?:-[\d.]+)?|go|cargo)"
    rb"(?:\.py|\.c?js)?[\0 ]"
)
_INTERNET, _DNS_PORT = (b"\2\0", b"\12\0"), b"\0\65"
_OWN_PROCESS = re.compile(r"^/proc/(thread-)?self(?=/)|^/dev(?=/fd/)")
_SHOWS_TRACING = re.compile(r"/proc/.*/status")
_NAME_SERVICE = re.compile(rb"/(?:nscd|sss|systemd/resolve|systemd/userdb)/")
_TRACEME, _CONT, _SETOPTIONS, _GET_SYSCALL_INFO = 0, 7, 0x4200, 0x420E
_OPTIONS = 0x10009E  # Follow fork, vfork, clone and exec; stop at the filter's calls; kill all on exit.
_CLONE_UNTRACED = 0x800000  # LeakSanitizer starts such a child, in which the filtered calls would fail.
_EXEC_STOP, _SECCOMP_STOP, _ALL_CHILDREN, _AT_FDCWD = 4, 7, 0x40000000, -100


class Hindered(Exception):
    """The command would not work as it does untraced."""


class Tracer:
    def __init__(self) -> None:
        import ctypes

        column, self._architecture = _PROCESSORS[os.uname().machine]
        self._calls = {number: (paths, use) for numbers, paths, use in _CALLS for number in numbers[column]}
        self._ctypes, self._libc = ctypes, ctypes.CDLL(None)
        self._libc.ptrace.argtypes, self._libc.prctl.argtypes = [ctypes.c_long] * 4, [ctypes.c_long] * 5
        self._info = ctypes.create_string_buffer(88)
        uses = (EXISTS, STATUS, CONTENT, TREE, LISTING, CHANGING)
        self.paths: dict[str, set[str]] = {use: set() for use in uses}
        self.saw_all = True
        self._is_build: dict[int, bool] = {}  # For each process that has been looked at since its last exec.

    def submit(self) -> None:
        """In the child: be traced, and have the kernel stop at each call that takes a path."""
        if self._libc.ptrace(_TRACEME, 0, 0, 0):
            return
        os.kill(os.getpid(), signal.SIGSTOP)
        load, equal, at_least, answer = 0x20, 0x15, 0x35, 0x06
        allow, trace, refuse = 0x7FFF0000, 0x7FF00000, 0x50026
        rules = [(load, 0, 0, 4), (equal, 1, 0, self._architecture), (answer, 0, 0, trace), (load, 0, 0, 0)]
        rules += [(at_least, 0, 1, 2**30), (answer, 0, 0, trace)]
        for number, action in [(_IO_URING_SETUP, refuse), *((number, trace) for number in self._calls)]:
            rules += [(equal, 0, 1, number), (answer, 0, 0, action)]
        rules.append((answer, 0, 0, allow))
        buffer, address = self._ctypes.create_string_buffer, self._ctypes.addressof
        code = buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        program = buffer(struct.pack("HP", len(rules), address(code)))
        self._libc.prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
        self._libc.prctl(22, 2, address(program), 0, 0)  # PR_SET_SECCOMP

    def follow(self, child: int) -> int:
        """Returns the child's exit code."""
        started = False
        while True:
            process, status = os.waitpid(-1, _ALL_CHILDREN)
            if not os.WIFSTOPPED(status):
                self._is_build.pop(process, None)
                if process == child:
                    code = os.waitstatus_to_exitcode(status)
                    return code if code >= 0 else 128 - code
                continue
            if not started and self._libc.ptrace(_SETOPTIONS, process, 0, _OPTIONS):
                os.kill(child, signal.SIGKILL)
                raise Hindered
            started, event, received = True, status >> 16, os.WSTOPSIG(status)
            if event == _EXEC_STOP:
                self._is_build.clear()  # Its other threads are gone too, without notice.
            elif event == _SECCOMP_STOP:
                try:
                    self._note_call(process)
                except (ProcessLookupError, FileNotFoundError):
                    pass  # It was killed, or gave a descriptor that is not open, so it learns nothing.
                except (OSError, KeyError, OverflowError):
                    self.saw_all = False
            self._libc.ptrace(_CONT, process, 0, 0 if event or received == signal.SIGSTOP else received)

    def _note_call(self, process: int) -> None:
        if self._libc.ptrace(_GET_SYSCALL_INFO, process, 88, self._ctypes.addressof(self._info)) <= 0:
            return
        architecture, number, *arguments = struct.unpack_from("4xI16x7Q", self._info)
        places, use = self._calls[number if architecture == self._architecture else -1]
        own = f"/proc/{process}"
        if process not in self._is_build:
            self.paths[CONTENT].add(os.readlink(f"{own}/exe"))  # The kernel opens a script's interpreter.
            self._is_build[process] = _is_python_build(own)
        if use == "ptrace" or (use == "clone" and arguments[0] & _CLONE_UNTRACED):
            raise Hindered
        if use == LISTING:
            self.paths[use].add(os.readlink(f"{own}/fd/{arguments[0] & 0xFFFFFFFF}"))
        elif use == "connect":  # A daemon on this machine may read files for it.
            address = _memory(own, arguments[1])
            socket = address[2:].partition(b"\0")[0] if address[:2] == b"\1\0" else b""
            self.saw_all &= not os.path.exists(socket) or _NAME_SERVICE.search(socket) is not None
            if address[:2] in _INTERNET and address[2:4] != _DNS_PORT and not _INSTALLER.match(_words(own)):
                self.paths[CHANGING].add(os.readlink(f"{own}/exe"))
        elif use == "unseen":
            self.saw_all = False
        for *folder, index in places:
            if not (name := arguments[index] and _memory(own, arguments[index]).partition(b"\0")[0]):
                continue  # It is about a descriptor, whose opening was seen.
            path = _OWN_PROCESS.sub(own, os.fsdecode(name))
            if not path.startswith("/"):
                descriptor = self._ctypes.c_int(arguments[folder[0]]).value if folder else _AT_FDCWD
                start = os.readlink(f"{own}/cwd" if descriptor == _AT_FDCWD else f"{own}/fd/{descriptor}")
                path = f"{start}/{path}"
            if number in (59, 221) and _raises_privilege(path):
                raise Hindered
            if number in (59, 221) and os.path.basename(path) == "date":
                self.paths[CHANGING].add(path)
            self._note(path, EXISTS if use == STATUS and self._is_build[process] else use)

    def _note(self, path: str, use: str) -> None:
        self.paths[use].add(_real(path))
        if "/.." not in path:  # A link on the way may be pointed elsewhere.
            self.paths[use].add(os.path.normpath(path))
            return
        for step in re.finditer(r"/\.\.(?=/|$)", path):
            self.paths[EXISTS].add(_real(path[: step.start()] or "/"))


def _memory(process: str, address: int) -> bytes:
    descriptor = os.open(f"{process}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, 4096, address)
    finally:
        os.close(descriptor)


def _real(path: str) -> str:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        folder, _, name = path.rpartition("/")
        if (
            name in ("", ".", "..")
            or path.count("/") > 100
            or os.access(path, os.F_OK, follow_symlinks=False)
        ):
            return os.path.realpath(path)  # Slow, since it asks about every folder on the way.
        return f"{_real(folder or '/').rstrip('/')}/{name}"
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _words(process: str) -> bytes:
    with open(f"{process}/cmdline", "rb", buffering=0) as file:
        return file.read()


def _is_python_build(process: str) -> bool:
    words = _words(process)
    return b"python" in words.partition(b"\0")[0] and _PYTHON_BUILD.search(words) is not None


def _raises_privilege(path: str) -> bool:
    return os.getuid() != 0 and os.path.isfile(path) and bool(os.stat(path).st_mode & 0o6000)


def main(report: str, *command: str) -> int:
    try:
        tracer = Tracer()
    except (ImportError, KeyError, AttributeError):
        tracer = None
    if tracer is None or not (child := os.fork()):
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        if tracer:
            tracer.submit()
        os.execv(command[0], command)
    try:
        code = tracer.follow(child)
    except Hindered:
        return 1
    may_have_noticed = code != 0 and any(map(_SHOWS_TRACING.fullmatch, tracer.paths[CONTENT]))
    if tracer.saw_all and not may_have_noticed and command[0] in tracer.paths[CONTENT]:
        with open(report, "w") as file:
            json.dump({use: list(paths) for use, paths in tracer.paths.items()}, file)
    return code


if __name__ == "__main__":
    sys.exit(main(os.path.join(os.environ["HOME"], sys.argv[1]), *sys.argv[2:]))
