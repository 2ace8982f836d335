"""The ignore rules of a folder that has not been scanned."""

import os
from pathlib import Path

from bonsai_eval.workspace.ignore import IgnoreRules, Rule
from bonsai_eval.workspace.tree import join


class DiscoveredRules(IgnoreRules):
    """Each folder's .gitignore is looked for once, when a path in that folder is first asked about."""

    def __init__(self, root: Path) -> None:
        super().__init__(lambda path: (root / path).read_bytes(), [".gitignore"])
        self._root = root
        self._frozen = False

    def freeze(self) -> None:
        """Folders that have not been asked about by now have no rules."""
        self._frozen = True

    def _rules_in(self, folder: str) -> list[Rule]:
        if folder not in self._rules:
            name = join(folder, ".gitignore")
            file = self._root / name
            if (
                self._frozen
                or os.path.islink(file)
                or not (os.path.isfile(file) and os.access(file, os.R_OK))
            ):
                self._rules[folder] = []
            self._files[folder] = name
        return super()._rules_in(folder)
