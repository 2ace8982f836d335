"""Writing new files, all or none."""

import os
from collections.abc import Mapping
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError


def write_new(folder: Path, files: Mapping[str, str]) -> None:
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise BonsaiError(
            f"nothing was written, since `{'`, `'.join(taken)}` would be overwritten; "
            "move that away, or name another folder"
        )
    written = []
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except OSError:
        for path in written:
            path.unlink()
        raise
