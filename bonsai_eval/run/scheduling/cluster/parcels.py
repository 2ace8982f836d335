"""A run's input files, packed to travel, and laid out again under a worker's own folder."""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.run.planning.plan import Plan
from bonsai_eval.suite.code import code_files

MAX_BYTES = 2**30


@dataclass(frozen=True, slots=True)
class Parcels:
    places: dict[str, str]  # By our absolute path, the digest of what is there.
    archives: dict[str, bytes]  # By digest.

    def unpack(self, mirror: Path) -> None:
        for place, digest in self.places.items():
            target = mirrored(mirror, place)
            if os.path.lexists(target):
                continue  # It came with a folder above it.
            target.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(fileobj=io.BytesIO(self.archives[digest])) as archive:
                # The archive comes from whoever also chooses the code that this worker runs.
                archive.extractall(mirror / digest, filter="fully_trusted")
            (mirror / digest / "content").rename(target)


def mirrored(mirror: Path, path: str | Path) -> Path:
    """Every input keeps its place relative to the others."""
    return mirror / "root" / os.path.abspath(path).lstrip("/")


def pack_inputs(plan: Plan) -> Parcels:
    parcels, room = Parcels({}, {}), MAX_BYTES
    left_out = [os.path.realpath(plan.options.out)]
    for path in sorted({os.path.abspath(path) for path in _inputs(plan)}):
        if parcels.places.keys().isdisjoint(map(str, Path(path).parents)):
            archive = _archive(os.path.realpath(path), left_out, room)
            digest = parcels.places[path] = hashlib.sha256(archive).hexdigest()
            room -= 0 if digest in parcels.archives else len(archive)
            parcels.archives[digest] = archive
    return parcels


def _inputs(plan: Plan) -> Iterator[Path]:
    """A worker loads the whole suite, so it gets the files of tasks that are filtered out too."""
    suite, options = plan.suite, plan.options
    yield suite.path
    for task in suite.tasks:
        yield suite.folder / task.fixture
        for database in task.databases:
            yield from database.source_files(suite.folder)
        for grader in task.graders:
            yield from grader.files(suite.folder)
    if options.consent.code:
        yield from code_files(suite)
    if options.replay_dir:
        yield Path(options.replay_dir)
    for program in plan.cast.programs.values():
        yield from filter(None, (program.root, *program.files.values()))
    folders = (Path(options.cwd), *Path(options.cwd).parents)
    yield from [folder / "bonsai.toml" for folder in folders if (folder / "bonsai.toml").is_file()][:1]


def _archive(path: str, left_out: list[str], room: int) -> bytes:
    packed = io.BytesIO()

    def entry(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        source = path + member.name.removeprefix("content")
        if source in left_out or os.path.basename(source) in (".git", "__pycache__"):
            return None
        if packed.tell() + member.size > room:
            raise BonsaiError(f"the inputs pass the {MAX_BYTES >> 30} GiB that --cluster sends, at {source}")
        return member.replace(uid=os.getuid(), gid=os.getgid(), uname="", gname="", deep=False)

    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(path, "content", filter=entry)
    return packed.getvalue()
