"""The digests by which a baseline knows a fixture. Unlike a starting state's, they hold in any checkout."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from bonsai_eval.workspace.digests import digest_of
from bonsai_eval.workspace.discovered_rules import DiscoveredRules
from bonsai_eval.workspace.dotenv import ignored_among, is_dotenv
from bonsai_eval.workspace.snapshot import Snapshot
from bonsai_eval.workspace.tree import split

# What sets up the agent under test is no part of the task, and neither is a desktop's litter.
_LEFT_OUT = re.compile(
    r"(?:^|/)(?:(?:AGENTS|CLAUDE|GEMINI)\.md$|\.(?:agents|claude|codex|gemini|opencode)/|\.DS_Store$)"
)
_TEST = re.compile(r"(?:^|[/_.-])(?:conftest|specs?|tests?)[/_.-](?!.*\b(?:html|md|toml|xml)$)")

_rules_of = lru_cache(maxsize=1)(DiscoveredRules)  # A suite's fixtures are mostly in one repository.


def fixture_identities(fixture: Snapshot, source: Path) -> tuple[str, str]:
    """Of the files that git would keep, and of the tests among them. `source` is the fixture's folder.

    The second is for a fixture that is the suite's own folder, which holds the baseline and reports too.
    """
    files = [
        (path, node.kind, 0, node.digest)
        for path in _not_ignored(fixture, source.resolve())
        if (node := fixture.nodes[path]).kind != "folder"
        and not _LEFT_OUT.search(path)
        and not is_dotenv(split(path)[1])
    ]
    return digest_of(files), digest_of(file for file in files if _TEST.search(file[0]))


def _not_ignored(fixture: Snapshot, source: Path) -> Iterator[str]:
    gone = _ignored_by_repository(fixture, source)
    for path, node in fixture.nodes.items():
        if path in gone or split(path)[0] in gone or fixture.rules.ignores(path, node.kind == "folder"):
            gone.add(path)
        else:
            yield path


def _ignored_by_repository(fixture: Snapshot, source: Path) -> set[str]:
    """The topmost paths that a .gitignore above the fixture keeps out of other checkouts."""
    top = next((folder for folder in source.parents if os.path.lexists(folder / ".git")), None)
    if top is None or (rules := _rules_of(top)).ignores(str(source.relative_to(top)), is_folder=True):
        return set()  # A fixture that is ignored as a whole is generated or fetched, and all of it counts.
    prefix = source.relative_to(top)
    matched = [
        path
        for path, node in fixture.nodes.items()
        if path
        and not rules.ignores(split(f"{prefix}/{path}")[0], is_folder=True)
        and rules.matches(f"{prefix}/{path}", node.kind == "folder")
    ]
    return set(ignored_among(source, matched)) if matched else set()  # Git knows which are tracked anyway.
