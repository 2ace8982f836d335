"""A file of test lists, for `must_pass_list`.

Tasks from one project share most of their tests, so the file has each name once, under `tests`. Each entry of
`lists` gives positions in it, as `0-511,513`.
"""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import suggest

MAX_BYTES = 128 * 2**20


class TestLists(BaseModel):
    lists: dict[str, str] = {}
    tests: list[str] = []

    def get(self, name: str) -> list[str]:
        if name not in self.lists:
            raise BonsaiError(f"there is no list `{name}`; {suggest(name, self.lists)}")
        names: list[str] = []
        for span in filter(None, self.lists[name].split(",")):
            found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", span)
            if not found or not len(names) <= int(found[1]) <= int(found[2] or found[1]) < len(self.tests):
                raise BonsaiError(f"the list `{name}` has `{span}`, which is not a rising range in `tests`")
            names += self.tests[int(found[1]) : int(found[2] or found[1]) + 1]
        return names

    def put(self, name: str, tests: Iterable[str]) -> None:
        positions = {test: position for position, test in enumerate(self.tests)}
        wanted = sorted({positions.setdefault(test, len(positions)) for test in tests})
        self.tests = list(positions)
        runs = (list(run) for _, run in groupby(enumerate(wanted), lambda pair: pair[1] - pair[0]))
        self.lists[name] = ",".join(f"{r[0][1]}-{r[-1][1]}" if r[1:] else str(r[0][1]) for r in runs)


def read_json(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise BonsaiError(f"`{path.name}` is missing, or is not a file of at most {MAX_BYTES >> 20} MiB")
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise BonsaiError(f"`{path.name}` cannot be read as UTF-8: {error}") from None


def damaged(path: Path, error: ValidationError) -> BonsaiError:
    first = error.errors()[0]
    place = "".join(f"{part}: " for part in first["loc"])
    return BonsaiError(f"`{path.name}` is not a file of test lists ({place}{first['msg']}); restore it")


@lru_cache(maxsize=16)
def _loaded(path: Path, version: object) -> TestLists:
    try:
        return TestLists.model_validate_json(read_json(path))
    except ValidationError as error:
        raise damaged(path, error) from None


def listed_tests(path: Path, name: str) -> list[str]:
    status = path.stat() if os.path.exists(path) else None
    return _loaded(path, status and (status.st_ino, status.st_size, status.st_mtime_ns)).get(name)
