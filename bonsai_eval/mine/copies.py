"""Copies of the project that its own `setup` installs, from which an agent could read the fix.

A test runner may depend on the very package under test, and then brings its latest release.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator

from bonsai_eval.graders.testing.commands import package_json
from bonsai_eval.mine.fixes import Dropped, Edit, Fix
from bonsai_eval.mine.signatures import added_lines
from bonsai_eval.workspace.snapshot import Snapshot

_LEAK = "`setup` installs a copy of the fix, which an agent could read"


def linking_steps(fix: Fix, start: Snapshot) -> list[str]:
    """Steps for `setup` that replace each installed release by a link to the project itself.

    Raises Dropped if the fix is in some other place, where a link cannot stand in for it.
    """
    made = {
        path for path, node in start.nodes.items() if node.kind == "file" and path not in fix.before.blobs
    }
    links = dict(sorted([*_node_releases(fix, start, made), *_python_releases(fix, start, made)]))
    replaced = tuple(f"{copy}{end}" for copy in links for end in ("/", "\0"))
    for edit in fix.source:
        tail = f"/{edit.path.removeprefix('src/')}"
        for path in sorted(path for path in made if path.endswith(tail)):
            if not f"{path}\0".startswith(replaced) and _has_fix(_text(start, path), edit):
                raise Dropped(f"{_LEAK}: {path}")
    if "Cargo.lock" in made and (crate := _later_crate(fix, _text(start, "Cargo.lock"))):
        raise Dropped(f"{_LEAK}: the crate {crate}")
    steps = []
    for copy, own in links.items():
        place, target = shlex.quote(copy), shlex.quote(posixpath.relpath(own, posixpath.dirname(copy)))
        steps.append(f"if [ -e {place} ]; then rm -r {place} && ln -s {target} {place}; fi")
    if "." in links.values():  # A trial's npm cache gets every package that a lock file names.
        steps.append("rm -f package-lock.json npm-shrinkwrap.json")
    return steps


def _node_releases(fix: Fix, start: Snapshot, made: set[str]) -> Iterator[tuple[str, str]]:
    own = package_json(fix.before.read("package.json"))
    for path in made:
        if f"/{path}".endswith(f"/node_modules/{own.get('name')}/package.json"):
            folder, theirs = posixpath.dirname(path), package_json(_text(start, path))
            if _numbers(theirs.get("version")) > _numbers(own.get("version")) or any(
                _has_fix(_text(start, f"{folder}/{edit.path}"), edit) for edit in fix.source
            ):
                yield folder, "."


def _python_releases(fix: Fix, start: Snapshot, made: set[str]) -> Iterator[tuple[str, str]]:
    """Those in which a file that the fix changes is not the starting state's own."""
    for edit in fix.source:
        if found := re.fullmatch(r"(src/|lib/|)(([^/]+).*)", edit.path):
            for path in made:
                is_copy = path.endswith(f"/site-packages/{found[2]}")
                if is_copy and found[1] + found[3] in start.nodes and _text(start, path) != edit.before:
                    yield path.removesuffix(found[2]) + found[3], found[1] + found[3]


def _later_crate(fix: Fix, lock: str) -> str | None:
    """A downloaded release of the project's own crate, which a trial's cargo cache would hold."""
    package = (fix.before.read("Cargo.toml") or "").partition("[package]")[2].partition("\n[")[0]
    own = dict(re.findall(r'(?m)^(name|version) *= *"(.*)"', package))
    for name, version in re.findall(r'name = "(.*)"\nversion = "(.*)"\nsource = ', lock):
        if name == own.get("name") and _numbers(version) > _numbers(own.get("version")):
            return f"{name} {version}"
    return None


def _has_fix(text: str, edit: Edit) -> bool:
    """Whether the text has most lines of the mended file, and most of those that the fix adds."""
    lines = set(map(str.strip, text.splitlines()))
    added, whole = set(added_lines(edit)), set(added_lines(edit._replace(before="")))
    return all(2 * len(wanted & lines) > len(wanted) for wanted in (added, whole))


def _text(start: Snapshot, path: str) -> str:
    if (node := start.nodes.get(path)) is None or node.kind != "file":
        return ""
    return start.read(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _numbers(version: object) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,18}", str(version))[:3]]
