"""Detecting a suite that was deleted from a gated folder, which would otherwise just stop being checked."""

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
from bonsai_eval.models import mock
from bonsai_eval.report.commands import moved_path, short_path
from bonsai_eval.run.options import RunOptions
from bonsai_eval.suite.find import PLAN_FILE, find_suites, shipped_folder

_SHIPPED, _IMPORTED = PurePath("(shipped)"), "(imported)/results"


def recorded_path(info: RunInfo, baseline: Path) -> str:
    """The suite's `path` for a baseline profile, which is the same in every checkout and installation."""
    if "imported_by" in info.options:
        return _IMPORTED
    return str(_as_recorded(_suite_here(info), baseline))


def refuse_missing_suites(
    folder: Path, suites: Mapping[Path, str], baseline: Baseline, options: RunOptions
) -> None:
    """Raise if the baseline has a profile for a suite that `folder` no longer holds.

    `suites` has the id of each of the command's suites by its path, including those filtered out.
    """
    file = Path(options.baseline or "")
    here, present = _as_recorded(folder.resolve(), file), set(suites.values())
    depths = {id: path.parents.index(folder) for path, id in suites.items() if folder in path.parents[:2]}
    # The folder or the baseline may have moved, so also look where the suites that remain were recorded.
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
    """The ids of suites that have left this run's suite's folder. Recording drops their profiles."""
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
    """The folders from which `--suite FOLDER` finds this suite: its own, and for a package the parent."""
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
    """Whether `path` holds a suite whose id is unknown: a package, or a file that cannot be read."""
    return path.exists() and (path.name == PLAN_FILE or _id_of(path) is None)


def _id_of(path: Path) -> str | None:
    try:
        return str(parse(read_text(path), path).get("id", ""))
    except InputError:
        return None
