"""Noticing that a suite has gone from a folder that a baseline gates."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from bonsai_eval.analysis.baseline import Baseline, Profile
from bonsai_eval.core.errors import BonsaiError, InputError
from bonsai_eval.core.run import RunInfo
from bonsai_eval.core.text import listed, printable
from bonsai_eval.documents.load import parse, read_text
from bonsai_eval.models.mock import provider as mock
from bonsai_eval.report.commands import moved_path, short_path
from bonsai_eval.run.options import RunOptions
from bonsai_eval.suite.find import PLAN_FILE, find_suites, shipped_folder

_SHIPPED, _IMPORTED = PurePath("(shipped)"), "(imported)/results"


def recorded_path(info: RunInfo, baseline: Path) -> str:
    """The `path` of a run's profile. It is the same in every checkout and installation."""
    if "imported_by" in info.options:
        return _IMPORTED
    return str(_as_recorded(_suite_here(info), baseline))


def refuse_missing_suites(
    folder: Path, suites: Mapping[Path, str], baseline: Baseline, options: RunOptions
) -> None:
    """`suites` has the id of every suite of the command by its path, whether or not a filter chose it."""
    file = Path(options.baseline or "")
    here, present = _as_recorded(folder.resolve(), file), set(suites.values())
    depths = {id: path.parents.index(folder) for path, id in suites.items() if folder in path.parents[:2]}
    # The folder or the baseline may have moved, so it is also wherever its other suites were recorded.
    places = {here} | {
        place
        for profile in baseline.profiles
        if profile.path and profile.suite in depths
        for place in PurePath(profile.path).parents[depths[profile.suite] :][:1]
    }
    gone = {
        profile.suite
        for profile in baseline.profiles
        if profile.suite not in present
        and _could_gate(profile, options)
        and profile.path
        and not places.isdisjoint(_folders_of(profile.path))
    }
    if gone:
        names = listed([f"suite `{id}`" for id in sorted(gone)])
        raise BonsaiError(
            printable(
                f"the gate failed, because {short_path(folder)} no longer has {names}; undo that, or run the "
                f"folder without --baseline and then `bonsai eval baseline latest --write {short_path(file)}`"
            )
        )


def suites_gone_beside(info: RunInfo, baseline: Path, profiles: Sequence[Mapping[str, Any]]) -> set[str]:
    """The ids of the profiles that recording this run drops: suites that have left its suite's folder."""
    suite = _suite_here(info)
    if "imported_by" in info.options or not suite.is_file():
        return set()
    paths = [(str(each.get("suite")), path) for each in profiles if isinstance(path := each.get("path"), str)]
    own = [path for id, path in paths if id == info.identity.suite]
    gone = set()
    for depth, folder in enumerate(suite.parents[: 2 if suite.name == PLAN_FILE else 1]):
        places = {_as_recorded(folder, baseline)}
        places.update(place for path in own for place in PurePath(path).parents[depth:][:1])
        recorded = [
            (id, PurePath(path).relative_to(place))
            for id, path in paths
            for place in places.intersection(_folders_of(path))
        ]
        ids = set(_ids_in(folder))
        gone |= {id for id, path in recorded if id not in ids and not _may_be_at(folder / path)}
    return gone - {info.identity.suite}


def _suite_here(info: RunInfo) -> Path:
    path = Path(moved_path(info, info.suite_path) or info.suite_path)
    return path.parent.resolve() / path.name


def _as_recorded(path: Path, baseline: Path) -> PurePath:
    if path.is_relative_to(shipped_folder()):
        return _SHIPPED / path.relative_to(shipped_folder())
    return PurePath(os.path.relpath(path, baseline.resolve().parent))


def _folders_of(path: str) -> Sequence[PurePath]:
    """Those that `--suite FOLDER` finds it in. A package is also found from the folder above its own."""
    suite = PurePath(path)
    return suite.parents[: {PLAN_FILE: 2}.get(suite.name, int(suite.suffix.lower() == ".toml"))]


def _could_gate(profile: Profile, options: RunOptions) -> bool:
    """Whether the command might have used this profile. A suite can choose its own agent and tier."""
    asked = {key: getattr(options, key) for key in ("provider", "model", "effort", "agent")}
    same_mode = (profile.provider == mock.PROVIDER) == (options.mode == "mock")
    return same_mode and all(value in (None, getattr(profile, key)) for key, value in asked.items())


def _ids_in(folder: Path) -> Iterator[object]:
    with suppress(BonsaiError):
        yield from (_id_of(path) for path in find_suites(str(folder)) if path.name != PLAN_FILE)


def _may_be_at(path: Path) -> bool:
    """A package's id is unknown without running it, and so is that of a file that cannot be read."""
    return path.exists() and (path.name == PLAN_FILE or _id_of(path) is None)


def _id_of(path: Path) -> str | None:
    try:
        return str(parse(read_text(path), path).get("id", ""))
    except InputError:
        return None
