"""The libraries that an evaluation package's own code runs with.

uv installs them outside the package's folder, for this very interpreter, and they go first on sys.path.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bonsai_eval.core.errors import BonsaiError, Restart
from bonsai_eval.core.text import clip

MANIFESTS = ("pyproject.toml", "uv.lock")
_OURSELVES = "bonsai-eval"
_INSTALL_SECS = 1800

Lock = Literal["frozen", "missing", "stale"]


@dataclass(frozen=True, slots=True)
class Environment:
    lock: Lock | None = None  # None if there is no pyproject.toml, so that nothing is installed.
    libraries: str | None = None


def prepare_environment(folder: Path, allow_unlocked: bool) -> Environment:
    if not (folder / "pyproject.toml").is_file():
        return Environment()
    lock = _state_of_lock(folder, allow_unlocked)
    home = _home(folder, lock)
    if lock == "frozen":
        flags = ("--no-default-groups", "--no-install-project", "--no-install-package", _OURSELVES)
        _uv(folder, "sync", "--frozen", *flags, UV_PROJECT_ENVIRONMENT=str(home))
    else:
        _uv(folder, "venv", "--quiet", "--allow-existing", "--no-project", str(home))
        _uv(folder, "pip", "install", "--exact", "--requirements", "pyproject.toml", UV_PYTHON=str(home))
    libraries = sysconfig.get_path("purelib", "venv", {"base": str(home)})
    _check_shared_libraries(folder, libraries)
    return Environment(lock, libraries)


def _state_of_lock(folder: Path, allow_unlocked: bool) -> Lock:
    lock: Lock = "missing"
    if (folder / "uv.lock").is_file():
        checked = _uv(folder, "lock", "--check", tolerated=1)
        lock = "stale" if checked.returncode else "frozen"
    if lock != "frozen" and not allow_unlocked:
        cause = "is missing" if lock == "missing" else "is stale: it does not match pyproject.toml"
        raise BonsaiError(
            f"{folder / 'uv.lock'} {cause}; run `uv lock` in that folder, "
            "or pass --allow-unlocked-evaluation to take today's versions"
        )
    return lock


def _home(folder: Path, lock: Lock) -> Path:
    """The folder of the virtual environment. It changes with the lock, so a run in progress is safe."""
    digest = hashlib.sha256(os.fsencode(f"{folder}\0{sys.executable}\0{sys.version}\0{lock}"))
    for name in MANIFESTS:
        digest.update((folder / name).read_bytes() if (folder / name).is_file() else b"")
    return environments_folder() / digest.hexdigest()[:24]


def environments_folder() -> Path:
    from platformdirs import user_cache_path

    home = os.environ.get("BONSAI_HOME") or user_cache_path("bonsai")
    return Path(home).expanduser().absolute() / "environments"


def find_uv() -> str | None:
    return shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts"))


def _uv(
    folder: Path, *arguments: str, tolerated: int = 0, **variables: str
) -> subprocess.CompletedProcess[str]:
    uv = find_uv()
    if not uv:
        raise BonsaiError(
            f"{folder} has a pyproject.toml, whose libraries need `uv`; install it: pip install uv"
        )
    # With UV_FROZEN set, uv would not compare the lock with pyproject.toml.
    inherited = {key: value for key, value in os.environ.items() if key not in ("UV_FROZEN", "VIRTUAL_ENV")}
    doing = f"`uv {arguments[0]}` in {folder}"
    try:
        done = subprocess.run(
            [uv, *arguments],
            cwd=folder,
            env={**inherited, "UV_PYTHON": sys.executable, "UV_PYTHON_DOWNLOADS": "never", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_INSTALL_SECS,
        )
    except subprocess.TimeoutExpired:
        raise BonsaiError(f"{doing} did not end within {_INSTALL_SECS} s") from None
    if done.returncode not in (0, tolerated):
        raise BonsaiError(f"{doing} failed:\n{clip(done.stderr.strip(), 4000)}")
    return done


def _check_shared_libraries(folder: Path, libraries: str) -> None:
    """Check the libraries that both the package and bonsai use, since they run in one process.

    Raises `Restart` if another version of one has already been imported.
    """
    from importlib import metadata

    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    locked = {canonicalize_name(each.name): each for each in metadata.distributions(path=[libraries])}
    for need in map(Requirement, metadata.requires(_OURSELVES) or ()):
        found = locked.get(canonicalize_name(need.name))
        if found and not need.marker and not need.specifier.contains(found.version, prereleases=True):
            raise BonsaiError(
                f"{folder} asks for {need.name} {found.version}, but {_OURSELVES} needs `{need}` "
                "in the same process; add that to its dependencies, and lock again"
            )
    for name, found in locked.items():
        for top in {file.parts[0].partition(".")[0] for file in found.files or ()} & sys.modules.keys():
            if _version_in_use(top, name) not in (None, found.version):
                fix = f"run this package alone, or with PYTHONPATH={libraries}"
                raise Restart(
                    f"{folder} needs {name} {found.version}, but another is in use; {fix}", libraries
                )


def _version_in_use(module: str, distribution: str) -> str | None:
    from importlib import metadata

    file = Path(getattr(sys.modules[module], "__file__", None) or "/")
    place = file.parent.parent if file.stem == "__init__" else file.parent
    return next((each.version for each in metadata.distributions(name=distribution, path=[str(place)])), None)


def restart_with(libraries: str) -> None:
    """Run this command again with these libraries first. Returns if that has been tried."""
    if "BONSAI_RESTARTED" not in os.environ:
        path = os.pathsep.join(filter(None, (libraries, os.environ.get("PYTHONPATH"))))
        os.execve(
            sys.executable,
            [sys.executable, *sys.orig_argv[1:]],
            {**os.environ, "PYTHONPATH": path, "BONSAI_RESTARTED": "1"},
        )
