"""The digest by which a baseline knows a fixture. Unlike a starting state's, it is equal in any checkout."""

import re

from bonsai_eval.workspace.digests import digest_of
from bonsai_eval.workspace.snapshot import Snapshot

# What sets up the agent under test is no part of the task, and neither is a desktop's litter.
_LEFT_OUT = re.compile(
    r"(?:^|/)(?:(?:AGENTS|CLAUDE|GEMINI)\.md$|\.(?:agents|claude|codex|gemini|opencode)/|\.DS_Store$)"
)
_TEST = re.compile(r"(?:^|[/_.-])(?:conftest|specs?|tests?)[/_.-](?!.*\b(?:html|md|toml|xml)$)")


def fixture_identity(fixture: Snapshot, *, holds_suite: bool) -> str:
    """Of the files that git would keep.

    The suite's own folder also holds the baseline, reports and often the agent, so there only tests count.
    """
    return digest_of(
        (path, node.kind, 0, node.digest)
        for path, node in fixture.nodes.items()
        if node.kind != "folder"
        and not _LEFT_OUT.search(path)
        and (not holds_suite or _TEST.search(path))
        and not fixture.rules.ignores(path, is_folder=False)
    )
