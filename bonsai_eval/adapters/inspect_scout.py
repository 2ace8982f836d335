"""Exported trials as a source for Inspect Scout, whose own ATIF source leaves out the task and its score."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

from inspect_scout import Transcript
from inspect_scout.sources import atif


async def transcripts(path: str | os.PathLike[str]) -> AsyncIterator[Transcript]:
    """Read a file that `bonsai eval export` wrote, or a folder of them, for a Scout database's `insert`."""
    async for transcript in atif(path):
        extra = json.loads(Path(transcript.source_uri).read_bytes()).get("extra") or {}
        columns = {
            name: extra.get(name) for name in ("task_set", "task_id", "task_repeat", "score", "success")
        }
        yield transcript.model_copy(update=columns)
