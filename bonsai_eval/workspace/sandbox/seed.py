"""Files that a sandbox's HOME starts with. Commands can replace them, but only for themselves."""

import json
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from bonsai_eval.core.immutable import immutable

GO_BUILD_CACHE = ".cache/go-build"  # In HOME.
_INDEX = "index.json"


@immutable
class Seed:
    """Its folder holds numbered files, and an index of their paths in HOME.

    Numbers keep the links to them short. A long link takes a disk block, and is ten times as slow to remove.
    """

    folder: Path
    places: Mapping[str, str] = field(default_factory=dict)  # Variables that name folders of HOME.
    offline: Mapping[str, str] = field(default_factory=dict)  # Variables for when the network is denied.
    copied: bool = False  # The tool needs real files.

    def plant(self, home: Path, mounted_at: str | None) -> None:
        """Link to the seed's read-only mount. With no mount a write would go through a link, so copy."""
        names = json.loads((self.folder / _INDEX).read_bytes())
        for folder in set(map(os.path.dirname, names)):
            os.makedirs(f"{home}/{folder}", exist_ok=True)
        for number, name in enumerate(names):
            if mounted_at and not self.copied:
                with suppress(FileExistsError):
                    os.symlink(f"{mounted_at}/{number}", f"{home}/{name}")
            else:
                shutil.copyfile(f"{self.folder}/{number}", f"{home}/{name}")
        if names and names[0].startswith(GO_BUILD_CACHE):
            # Or Go would at once drop every entry that was compiled more than five days ago.
            (home / GO_BUILD_CACHE / "trim.txt").write_text(str(int(time.time())))


def fill_seed(folder: Path, files: Mapping[str, Path]) -> None:
    """Put these host files in a seed's folder, by their paths in HOME."""
    for number, source in enumerate(files.values()):
        try:
            os.link(source, folder / str(number))
        except OSError:
            shutil.copyfile(source, folder / str(number))
    (folder / _INDEX).write_text(json.dumps(list(files)))
