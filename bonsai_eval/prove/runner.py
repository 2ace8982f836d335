"""How a task's tests are run: the graders' commands, and the project's scripts that those call."""

import posixpath
import re
from itertools import pairwise

from bonsai_eval.graders.commands import RECIPES, within
from bonsai_eval.graders.test_pass import TestPass
from bonsai_eval.prove.languages import language_of
from bonsai_eval.prove.reference import Reference

_WORD = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|([^\s;&|()<>="']+)""")
_LOOKING = {"[", "cat", "cmp", "diff", "echo", "grep", "head", "ls", "tail", "test", "true", "wc"}


def _own_commands(reference: Reference) -> str:
    return "\n".join(grader.command for grader in reference.graders if isinstance(grader, TestPass))


def runs_code(reference: Reference) -> bool:
    """Whether a grader's command could load any of the worktree's code, rather than only look at files."""
    steps = re.split(r"&&|\|\||\$\(|[;|`\n]", _own_commands(reference))
    return any(words[0] not in _LOOKING for step in steps if (words := step.split()))


def _words(text: str) -> list[str]:
    return ["".join(groups) for groups in _WORD.findall(text)]


def folders_of(reference: Reference) -> list[str]:
    """Where the commands run."""
    words = _words(_own_commands(reference))
    entered = [posixpath.normpath(b) for a, b in pairwise(words) if a in ("cd", "-C")]
    return [".", *(folder for folder in dict.fromkeys(entered) if folder in reference.start.nodes)]


def scripts_of(reference: Reference) -> dict[str, str]:
    """The project's scripts and recipes that the commands name, directly or through each other."""
    scripts: dict[str, str] = {}
    folders, pending = folders_of(reference), [_own_commands(reference)]
    while pending:
        for word in _words(pending.pop()):
            for path in (within(folder, name) for folder in folders for name in RECIPES.get(word, (word,))):
                text = None if path in scripts else reference.after(path)
                if text is not None and (word in RECIPES or language_of(path) or _is_script(path, text)):
                    scripts[path] = text
                    pending.append(text)
    return scripts


def _is_script(path: str, text: str) -> bool:
    return text.startswith("#!") or path.endswith((".rb", ".pl", ".php", ".bats"))


def commands_of(reference: Reference) -> str:
    """All the text in which a test runner may be named."""
    return "\n".join([_own_commands(reference), *scripts_of(reference).values()]).strip()
