"""An MCP server over stdio, which starts at once. Its argument says how it misbehaves."""

import json
import os
import sys
import time

HOW = sys.argv[1] if sys.argv[1:] else ""
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}}
PAGES = {
    None: {
        "tools": [{"name": "define", "description": "Define a word.", "inputSchema": SCHEMA}],
        "nextCursor": "2",
    },
    "2": {"tools": [{"name": "quit", "description": "Stop the server.", "inputSchema": SCHEMA}]},
}

if HOW == "dies":
    sys.exit("no such database")
if HOW == "hangs":
    time.sleep(3600)
print("Listening.", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"name": "words", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif method == "tools/list":
        result = PAGES[params.get("cursor")]
    elif method != "tools/call":
        continue
    elif params["name"] == "quit":
        sys.exit(3)
    else:
        text = f"{params['arguments']['word']} means {os.environ.get('MEANING')}"
        result = {"content": [{"type": "text", "text": text}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
