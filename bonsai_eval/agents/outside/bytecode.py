"""Compiling the libraries that an agent in Python imports, as pip would have done on installing them.

uv does not, and in a sandbox they are read-only, so every start of the agent would compile them again.
"""

import compileall
import logging
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from bonsai_eval.agents.outside.install import sources
from bonsai_eval.agents.outside.preset import Program, fill
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.text import count

# The agent's own Python may not run outside a sandbox, so this one compiles, and only for its own version.
_LIBRARIES = "lib/python{}.{}/site-packages".format(*sys.version_info)
_IMPORT = re.compile(r"^(?:from \w+|import [\w., ]+)", re.MULTILINE)


def compile_libraries(program: Program, cancel: CancelToken) -> None:
    """Write the missing bytecode beside the libraries, where later runs find it too. None of them is run."""
    if not program.root or program.spec.setup:  # `setup` compiles what it installs.
        return
    if not (executable := shutil.which(fill(program.executable, {"root": str(program.root)}))):
        return
    libraries = Path(executable).parent.parent / _LIBRARIES
    if not os.access(libraries, os.W_OK):
        return
    own = (program.root / name for name in sources(program.root, ()) if name.endswith(".py"))
    if missing := [file for file in _imported(own, libraries) if not os.path.exists(cache_from_source(file))]:
        logging.getLogger(__name__).warning(
            "Compiling %s of the agent's libraries, once for this and later runs", count(len(missing), "file")
        )
    with warnings.catch_warnings(action="ignore"):
        for file in missing:
            cancel.check()
            compileall.compile_file(file, quiet=2)


def _imported(files: Iterable[Path], libraries: Path) -> Iterator[Path]:
    """Every file of each library that these files import at their top level, directly or not."""
    pending, seen = list(filter(os.path.isfile, files)), set[str]()
    while pending:
        for name in _names_in(pending.pop()) - seen:
            seen.add(name)
            files = [*libraries.glob(f"{name}/**/*.py"), libraries / f"{name}.py"]
            pending += (found := list(filter(os.path.isfile, files)))
            yield from found


def _names_in(file: Path) -> set[str]:
    with suppress(OSError):
        lines = _IMPORT.findall(file.read_text("latin-1"))
        return {name for line in lines for name in re.findall(r"(?:^\w+ |,) *(\w+)", line)}
    return set()
