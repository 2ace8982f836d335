"""Writing a file that is never seen half written."""

import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError

_OWN_STREAMS = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


def write_atomically(path: Path, chunks: Iterable[str]) -> None:
    try:
        if (descriptor := _OWN_STREAMS.get(str(path))) or (path.exists() and not path.is_file()):
            # A pipe or device must be written to, not replaced; and so must a log behind stdout.
            sys.stdout.flush()
            with open(os.dup(descriptor) if descriptor else path, "w", encoding="utf-8") as stream:
                stream.writelines(chunks)
        else:
            _replace(path.resolve(), chunks)
    except OSError as error:
        raise BonsaiError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, chunks: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One fixed name, so that the next attempt clears away what a killed one left.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
