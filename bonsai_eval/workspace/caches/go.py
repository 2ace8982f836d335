"""Go: the compiled standard library, and the modules that go.mod and go.sum name, compiled too.

Nothing of the project's own is compiled here, and no code is run but the toolchain's.
"""

import logging
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bonsai_eval.sandbox.environment import go_module_cache
from bonsai_eval.sandbox.layout import GO_BUILD_CACHE, Seed, fill_seed
from bonsai_eval.workspace.caches import store
from bonsai_eval.workspace.caches.warmer import Warmer, find
from bonsai_eval.workspace.disk import LOW_BYTES, free_bytes

_FORMAT = 1  # Of what the store keeps.
_MODULE_CACHE = "go/pkg/mod"
_MANIFESTS = ("go.mod", "go.sum", "go.work", "go.work.sum")
_NAMED = re.compile(r'(?:^|[\s(])"?([\w.~-]+(?:/[\w.~+-]+)*)"?[ \t]+(v\d[\w.+-]*)(/go\.mod)?', re.ASCII)
_OWN_NAME = re.compile(r'^\s*module\s+"?([^\s"]+)', re.MULTILINE)
_IMPORT = re.compile(r'^\s*(?:import\s*\(?\s*)?(?:[\w.]+\s+)?"([\w.~/+-]+)"', re.MULTILINE | re.ASCII)
# An image that has filled a cache of its own keeps it.
_SURVEY = """
export GOTOOLCHAIN=local
go env GOVERSION GOROOT GOOS GOARCH GOFLAGS GOEXPERIMENT CGO_ENABLED CC || exit
$(go env CC) --version 2>/dev/null
for name in GOCACHE GOMODCACHE; do [ "$(ls "$(go env $name)" 2>/dev/null)" ] && echo "has $name"; done
:
"""
# A test that imports the packages makes `go test` compile and vet them just as it will for a trial.
_COMPILE = """
export GOTOOLCHAIN=local GOPROXY=off
cd "$(cat folder)" && mkdir bonsai_warm || exit
unusable='or .Error .DepsErrors (eq .Name "main") (not (or .GoFiles .CgoFiles))'
packages=$(cat "$OLDPWD/packages")
go list -e -f "{{if not ($unusable)}}{{.ImportPath}}{{end}}" $packages >bonsai_warm/list || exit
{ echo 'package warm'; echo 'import "testing"'
  grep -Ev '(^|/)(internal|vendor)(/|$)' bonsai_warm/list | sed 's/.*/import _ "&"/'
  echo 'func TestNothing(*testing.T) {}'
} >bonsai_warm/warm_test.go
go test $(cat "$OLDPWD/flags") -exec true ./bonsai_warm
"""


def go_seeds(warmer: Warmer, paths: Sequence[str], variants: Sequence[str]) -> Iterator[Seed]:
    """Seeds for Go. `variants` are flags, such as `-race`, with which everything is compiled again."""
    if not warmer.isolation.has_program("go") or not (toolchain := warmer.ask(_SURVEY)):
        return
    manifests = {path: warmer.text(path) for path in paths if posixpath.basename(path) in _MANIFESTS}
    downloads = {} if "has GOMODCACHE" in toolchain else _downloads(warmer, manifests)
    modules = []
    if downloads:
        # go.sum checks what is there, and the checksum database is out of reach.
        places = warmer.pointing("GOMODCACHE", _MODULE_CACHE)
        modules = [Seed(warmer.gather(downloads), places, {"GOSUMDB": "off"})]
    yield from modules
    if "has GOCACHE" in toolchain:
        return
    identity = toolchain, warmer.isolation.kind, warmer.isolation.describe().get("image_id")
    # A package's compiled form depends on its path, which without a sandbox is new each time.
    imports = _imports(warmer, paths, manifests) if modules and warmer.isolation.kind != "none" else {}
    for flags in ("", *variants):
        library = {"go.mod": "module warm\n", "folder": ".", "packages": "std", "flags": flags}
        seeds = _compiled(warmer, f"Go's standard library{flags and f' for {flags}'}", identity, library, [])
        yield from seeds
        for folder, packages in imports.items():
            files = {**manifests, "folder": folder or ".", "packages": " ".join(packages), "flags": flags}
            needs = identity, sorted(downloads)
            yield from _compiled(warmer, "the task's Go modules", needs, files, [*modules, *seeds])


def _downloads(warmer: Warmer, manifests: Mapping[str, str]) -> dict[str, Path]:
    """The cache's files for each named module, by their paths in HOME. Go unpacks and checks them."""
    caches, found = warmer.caches(_MODULE_CACHE, go_module_cache()), {}
    pending = []
    for path, text in manifests.items():
        own = _OWN_NAME.findall(manifests.get(posixpath.join(posixpath.dirname(path), "go.mod"), ""))
        pending += [(name, version, not bare and name not in own) for name, version, bare in _named(text)]
    seen = set(pending)
    while pending:
        name, version, with_source = pending.pop()
        stem = re.sub(
            "[A-Z]", lambda capital: f"!{capital[0].lower()}", f"cache/download/{name}/@v/{version}"
        )
        for suffix in (".mod", ".info", *((".zip", ".ziphash") if with_source else ())):
            if file := find(caches, stem + suffix):
                found[f"{_MODULE_CACHE}/{stem}{suffix}"] = file
        if requirements := found.get(f"{_MODULE_CACHE}/{stem}.mod"):
            text = requirements.read_text(encoding="utf-8", errors="replace")
            further = {(name, version, False) for name, version, _ in _named(text)} - seen
            seen |= further
            pending += further
    return found


def _named(text: str) -> list[tuple[str, str, str]]:
    """The modules that go.mod and go.sum name: path, version, and whether only the go.mod is needed."""
    return _NAMED.findall(re.sub(r"(?m)(?:^|\s)//.*|^\s*exclude\s*(?:\([^)]*\)|.*)", "", text))


def _imports(warmer: Warmer, paths: Sequence[str], manifests: Mapping[str, str]) -> dict[str, list[str]]:
    """By each module's folder, the packages that it imports from the modules that it requires."""
    required = {
        posixpath.dirname(path): tuple(f"{name}/" for name, _, _ in _named(text))
        for path, text in manifests.items()
        if posixpath.basename(path) == "go.mod"
    }
    imports: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".go"):
            folder = posixpath.dirname(path)
            while folder and folder not in required:
                folder = posixpath.dirname(folder)
            for name in _IMPORT.findall(warmer.text(path)) if required.get(folder) else ():
                if f"{name}/".startswith(required[folder]):
                    imports.setdefault(folder, set()).add(name)
    return {folder: sorted(names) for folder, names in imports.items()}


def _compiled(
    warmer: Warmer, what: str, identity: object, files: Mapping[str, str], seeds: Sequence[Seed]
) -> list[Seed]:
    """What compiling the packages adds to the build cache: from the store, or else for this run alone."""
    places = {"GOCACHE": GO_BUILD_CACHE}
    key = store.key_of(_FORMAT, _COMPILE, identity, sorted(files.items()))
    this_run, is_new = warmer.new_folder(key)

    def build(folder: Path) -> bool:
        if not is_new:  # It has been tried in this run.
            return False
        logging.getLogger(__name__).warning("Compiling %s, once for this and later runs", what)
        empty = Seed(warmer.gather({}), places)
        with warmer.run(_COMPILE, files, [*seeds, empty]) as (finished, _, home):
            # Go does not say when it could not write to its cache.
            complete = finished.exit_code == 0 and free_bytes(home) >= LOW_BYTES
            made = (file for file in (home / GO_BUILD_CACHE).glob("??/*") if not file.is_symlink())
            fill_seed(folder if complete else this_run, {str(file.relative_to(home)): file for file in made})
        return complete

    try:
        kept = store.entry(store.store_folder(), key, build, warmer.cancel)
    except OSError:  # The user's cache folder is read-only, or full.
        kept = store.entry(warmer.new_folder("store")[0], key, build, warmer.cancel)
    return [Seed(kept or this_run, places)] if kept or os.listdir(this_run) else []
