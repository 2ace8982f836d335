"""A program's hook: asks the runner about the tool call on stdin, and exits with 2 unless it may run.

Usage: permit.py URL. Any Python 3 must be able to run it.
"""

import sys
from http.client import HTTPConnection


def denial(url: str) -> bytes:
    _, _, address, path = url.split("/", 3)
    try:
        connection = HTTPConnection(address)
        connection.request("POST", "/" + path, sys.stdin.buffer.read())
        response = connection.getresponse()
        return b"" if response.status == 204 else response.read() or b"permission denied"
    except Exception:
        return b"permission denied: bonsai did not answer"


if __name__ == "__main__":
    reason = denial(sys.argv[1])
    sys.stderr.buffer.write(reason)
    sys.exit(2 if reason else 0)
