"""Serves one of a trial's MCP servers over the stdio transport, which every ACP agent must support.

Usage: mcp_stdio.py URL, with the token in BONSAI_MCP_TOKEN. Any Python 3 must be able to run it.
"""

import os
import sys
from http.client import HTTPConnection


def main(url: str) -> None:
    _, _, address, path = url.split("/", 3)
    headers = {
        "Authorization": "Bearer " + os.environ["BONSAI_MCP_TOKEN"],
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    for line in sys.stdin.buffer:
        connection = HTTPConnection(address)
        connection.request("POST", "/" + path, line, headers)
        answer = connection.getresponse().read().strip()
        connection.close()
        if answer:
            sys.stdout.buffer.write(answer + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
