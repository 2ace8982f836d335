"""Runs a command under a memory and a time cap, and writes down what it used.

A child's peak memory starts at its parent's, so the parent is this small program and not the benchmark.
"""

import json
import os
import resource
import signal
import sys
import time


def main() -> None:
    report, mebibytes, seconds, *command = sys.argv[1:]
    # Soft limits alone, since the sandbox gives commands limits of their own.
    for limit, cap in ((resource.RLIMIT_DATA, int(mebibytes) << 20), (resource.RLIMIT_CPU, int(seconds))):
        resource.setrlimit(limit, (cap, resource.getrlimit(limit)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    started = time.perf_counter()
    child = os.posix_spawn(command[0], command, os.environ)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(5 * int(seconds))
    _, status, usage = os.wait4(child, 0)
    signal.alarm(0)
    used = {
        "code": os.waitstatus_to_exitcode(status),
        "seconds": time.perf_counter() - started,
        "cpu": usage.ru_utime + usage.ru_stime,
        "mebibytes": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }
    with open(report, "w") as file:
        json.dump(used, file)


if __name__ == "__main__":
    main()
