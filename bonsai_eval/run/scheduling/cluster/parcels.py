"""A run's input files, packed to travel, and laid out again under a worker's own folder."""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.immutable import immutable
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.run.staging.inputs import mirrored
from bonsai_eval.run.staging.private import PrivateFiles, is_run
from bonsai_eval.workspace.ignore import is_installed
from bonsai_eval.workspace.sandbox.view import private_paths

MAX_BYTES = 2**30
_TOP = "bonsai-parcel"


@immutable
class Parcels:
    places: dict[str, str]  # By the client's absolute path, the digest of what is there.
    archives: dict[str, bytes]  # By digest.
    unsent: set[Path]  # The private files among them that stayed behind, by the client's paths.

    def unpack(self, mirror: Path) -> None:
        for place, digest in self.places.items():
            target = mirrored(mirror, place)
            target.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(fileobj=io.BytesIO(self.archives[digest])) as archive:
                # The archive comes from whoever also chooses the code that this worker runs.
                archive.extractall(target.parent, filter="fully_trusted")
            (target.parent / _TOP).rename(target)


def pack_inputs(plan: Plan) -> Parcels:
    selection, parcels, room = _Selection(plan), Parcels({}, {}, set()), MAX_BYTES
    for path in selection.inputs:
        if parcels.places.keys().isdisjoint(map(str, path.parents)):
            archive = _archive(path, selection, room, parcels.unsent)
            digest = parcels.places[str(path)] = hashlib.sha256(archive).hexdigest()
            room -= 0 if digest in parcels.archives else len(archive)
            parcels.archives[digest] = archive
    return parcels


class _Selection:
    """What the suite names goes whole. An agent's root and a folder of code hold more than that."""

    def __init__(self, plan: Plan) -> None:
        named = set(_named_inputs(plan))
        roots = {program.root for program in plan.cast.programs.values() if program.root}
        # Code may import or open its neighbours at any moment.
        code = [plan.suite.folder] if plan.options.consent.code else []
        self.inputs = sorted({Path(os.path.abspath(path)) for path in (*named, *roots, *code)})
        self._named, self._roots = _real(named), _real(roots)
        self._needed = {place for path in _real(self.inputs) for place in (path, *path.parents)}
        self._keys = _real([*private_paths(), Path(plan.options.cwd, "target/eval")])
        self._written = _real(Path(path) for path in (plan.options.out, plan.options.record) if path)
        private = PrivateFiles(plan)
        self._answers = private.declared.answers
        searched = {*roots, *(path for each in plan.cast.programs.values() for path in each.files.values())}
        if not plan.suite.path.is_dir():
            searched |= {plan.suite.folder / task.fixture for task in plan.suite.tasks}
        self._dotenvs = {path for top in _real(searched) for path in private.ignored_dotenvs(top)}

    def is_private(self, path: Path) -> bool:
        """What no fixture holds, so that a worker does not need it."""
        if path in self._needed:
            return False
        if path in self._written or path in self._dotenvs:
            return True
        return _is_run_folder(path) and self._answers.isdisjoint(path.parents)

    def leaves_out(self, path: Path) -> bool:
        if path in self._needed:
            return False
        if path.name in (".git", "__pycache__"):
            return True
        if not self._named.isdisjoint(path.parents):
            return False
        if path in self._keys or path.name.startswith(".env"):
            return True
        return is_installed(path) and self._roots.isdisjoint(path.parents)


def _is_run_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and is_run(path, os.listdir(path))


def _real(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}


def _named_inputs(plan: Plan) -> Iterator[Path]:
    """A worker loads the whole suite, so it gets the files of tasks that are filtered out too."""
    suite, options, folder = plan.suite, plan.options, plan.suite.folder
    yield suite.path
    for task in suite.tasks:
        yield folder / task.fixture
        for database in task.databases:
            yield from database.source_files(folder)
        for grader in task.graders:
            yield from grader.files(folder)
    if options.replay_dir:
        yield Path(options.replay_dir)
    for program in plan.cast.programs.values():
        yield from program.files.values()
    settings = (place / "bonsai.toml" for place in (Path(options.cwd), *Path(options.cwd).parents))
    yield from [path for path in settings if path.is_file()][:1]


def _archive(place: Path, selection: _Selection, room: int, unsent: set[Path]) -> bytes:
    path, packed = place.resolve(), io.BytesIO()

    def entry(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        source = Path(f"{path}{member.name.removeprefix(_TOP)}")
        if selection.is_private(source):
            unsent.add(place / source.relative_to(path))
            return None
        if selection.leaves_out(source):
            return None
        if packed.tell() + member.size > room:
            raise BonsaiError(
                f"the inputs pass the {MAX_BYTES >> 30} GiB that --cluster sends, at {source}; "
                "move what the run does not need"
            )
        return member.replace(uid=os.getuid(), gid=os.getgid(), uname="", gname="", deep=False)

    try:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(path, _TOP, filter=entry)
    except OSError as error:
        raise BonsaiError(f"cannot send {error.filename or path} to the cluster: {error.strerror}") from error
    return packed.getvalue()
