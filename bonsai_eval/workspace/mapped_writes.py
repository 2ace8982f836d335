"""Whether a file system stamps a write made through `mmap`. tmpfs does not, if the page was read first."""

import mmap
import os
import tempfile
from functools import lru_cache
from pathlib import Path


@lru_cache(16)
def stamps_mapped_writes(folder: Path) -> bool:
    """Found by trying it in this folder. False if that cannot be done."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
            os.utime(file.fileno(), (1, 1))
            with mmap.mmap(file.fileno(), 1) as page:
                page[0] += 1
            return os.fstat(file.fileno()).st_mtime != 1
    except OSError:
        return False
