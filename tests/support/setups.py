"""An agent's instructions, skills and MCP server, and a task that uses all three."""

import sys
from pathlib import Path

from tests.support.project import call, script, task

RULES = "# Rules\n<!-- a note -->\nAlways end <every> reply with a limerick about otters.\n"
SKILL = """---
name: release-notes
description: >
  Write the notes for a release: what's new, and what broke.
---
Sort the changes by how much they sparkle.
"""
DEFINE = "mcp__my-words__define"


def server(*arguments):
    return {
        "command": [sys.executable, "-S", "{root}/main.py", *arguments],
        "env": {"MEANING": "a river dog"},
    }


def tuned(project, preset="builtin", **keys):
    """Write the set-up's files, and return its table. A key that is None is left out."""
    project.write("rules.md", RULES)
    project.write("skills/notes/SKILL.md", b"\xef\xbb\xbf" + SKILL.replace("\n", "\r\n").encode())
    project.write("skills/notes/scripts/stamp.py", "print('stamped', 6 * 7)")
    project.write("skills/notes/evals/evals.json", "{}")
    project.write("skills/unused/SKILL.md", "---\ndescription: Fold maps: along their creases\n---\nFold.\n")
    project.write("server/main.py", Path(__file__).with_name("mcp_server.py").read_text())
    table = {
        "preset": preset,
        "instructions": "rules.md",
        "skills": ["skills/notes", "skills/unused"],
        "root": "server",
        "mcp": {"my-words": server()},
    }
    return {key: value for key, value in (table | keys).items() if value is not None}


def events(**rules):
    return [{"type": "events", **rules}]


def using_everything(*more_heard):
    heard = [
        "limerick about otters",
        "how much they sparkle",
        "otter means a river dog",
    ]
    steps = (
        call("skill", name="release-notes"),
        call(DEFINE, word="otter"),
        call("bash", command="git status --porcelain --ignored; echo clean$?"),
    )
    rules = events(
        required=[
            {"skill": "release-notes", "at_most": 1},
            {"operation": DEFINE, "arguments": {"word": "otter"}},
            {"operation": "bash", "contains": {"command": "git status"}},
        ],
        forbidden=[{"skill": "unused"}, {"operation": "bash", "contains": {"command": "git push"}}],
        order=[{"first": "skill:release-notes", "then": "define"}],
    )
    mock = script(*steps, final_request_contains=[*heard, "clean0", *more_heard])
    mock["final_request_forbidden_substrings"] = ["?? ", " M AGENTS", " M CLAUDE", " M GEMINI"]
    return task(mock=mock, graders=rules)
