"""Where runs live: `<out>/<epoch ms>-<mode>-<seed>/`."""

import errno
import json
import os
import re
import time
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.text import printable, suggest

LOCK_FILE = ".lock"
VARIANTS_FILE = "storage/experiment.json"  # In each run of an experiment: {"variants": {NAME: RUN_ID}}.
RUN_ID = re.compile(r"([0-9]+)-[a-z]+-[0-9]+")


def store_path(run_folder: Path) -> Path:
    return run_folder / "storage" / "bonsai.db"


def new_run_folder(out: Path, mode: str, seed: int) -> Path:
    """Create a folder that no other run has, even one started in the same millisecond."""
    started = time.time_ns() // 1_000_000
    try:
        out.mkdir(parents=True, exist_ok=True)
        while True:
            folder = out.absolute() / f"{started}-{mode}-{seed}"
            try:
                folder.mkdir()
            except FileExistsError:
                started += 1
            else:
                return folder
    except OSError as error:
        raise BonsaiError(f"cannot create a run in {out}: {error.strerror}; choose another --out") from error


def list_runs(out: Path) -> list[Path]:
    """The runs in an output folder, oldest first."""
    return list(filter(_is_run, run_folders(out)))


def run_folders(out: Path) -> list[Path]:
    """Like `list_runs`, but including runs that have no store yet."""
    try:
        names = os.listdir(out)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise BonsaiError(f"cannot list the runs in {out}: {error.strerror}") from error
    dated = sorted((int(found[1]), name) for name in names if (found := RUN_ID.fullmatch(name)))
    folders = (out.absolute() / name for _, name in dated)
    return [folder for folder in folders if _is_run(folder) or os.path.isfile(folder / LOCK_FILE)]


def is_running(run_folder: Path) -> bool:
    """Whether another process holds the run's lock, which a kill releases.

    It only tests the lock, since taking it could turn away a `--resume`. Never call it from the run's own
    process: closing the file would release the lock.
    """
    try:
        with (run_folder / LOCK_FILE).open("rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        # A held lock gives EACCES or EAGAIN, and a file that cannot be opened is named in the error.
        return error.filename is None and error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def variants_of(run_folder: Path) -> dict[str, Path]:
    """The runs of this run's experiment by their variants' names, the control first. Empty if it has none."""
    file = run_folder / VARIANTS_FILE
    try:
        ids = json.loads(file.read_bytes())["variants"]
        return {name: run_folder.resolve().with_name(run_id) for name, run_id in ids.items()}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BonsaiError(f"{file} is damaged; restore it, or start a new run") from error


def find_run(reference: str, out: Path, *, any_variant: bool = False) -> Path:
    """The folder of a run given as a folder, as an id in `out`, or as `latest`.

    After an experiment, `latest` is refused unless the caller takes `any_variant` to stand for them all.
    """
    for folder in (Path(reference), out / reference):
        if _is_run(folder):
            return folder.absolute()
    runs = list_runs(out)
    if reference == "latest" and (folders := run_folders(out)):
        if not _is_run(newest := folders[-1]):
            raise BonsaiError(
                f"the latest run, {newest.name}, is still being prepared or was stopped before its first "
                "trial; run the suite again, or name an earlier run by its id"
            )
        if not any_variant and (variants := variants_of(newest)):
            ids = "".join(f"\n  {run.name}  {name}" for name, run in variants.items())
            raise BonsaiError(printable(f"`latest` is an experiment; name one of its runs by its id:{ids}"))
        return newest
    if reference != "latest" and os.path.isdir(reference):
        raise BonsaiError(f"{reference} is not a run's folder: it has no {store_path(Path())}")
    if not runs:
        raise BonsaiError(f"no run `{reference}`: there are no runs in {out}; run a suite, or give --out")
    names = ["latest", *(run.name for run in reversed(runs))]
    raise BonsaiError(f"no run `{reference}` in {out}; {suggest(reference, names)}")


def _is_run(folder: Path) -> bool:
    return os.path.isfile(store_path(folder))
