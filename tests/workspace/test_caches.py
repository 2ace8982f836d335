"""Trials get compiled code and the dependencies that they name, and can neither see more nor spoil any."""

import json
import os
import shutil
import signal

import pytest

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.workspace.caches import store
from tests.sandbox.support import write
from tests.support.programs import require
from tests.support.project import call, script, task
from tests.support.registries import publish_crate, publish_module, served, sh, tarball, write_all
from tests.support.waiting import until

# It overwrites every file in HOME, through links too, and then replaces it.
POISON = """find "$HOME" ! -type d | while read -r file; do
  echo junk 2>/dev/null >"$file" || { rm -f "$file"; echo junk >"$file"; }
done 2>/dev/null; echo junk >poisoned"""
POISONED = {"type": "file-state", "path": "poisoned", "exists": True}


def checks(command):
    return {"type": "test-pass", "command": command, "timeout_secs": 300}


def acts(id, command, *graders, **keys):
    mock = script(call("bash", command=command, timeout=300))
    return task(id, autonomy="yolo", mock=mock, graders=list(graders), **keys)


def assert_all_pass(result):
    assert set(result.outcomes.values()) == {"passed"}, result.stderr


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.full
def test_npm_installs_what_the_lock_names_and_no_more(project, tmp_path):
    require("npm"), require("bwrap")
    env, registry = {"npm_config_cache": str(tmp_path / "npm")}, tmp_path / "registry"
    for name in ("named", "private"):
        files = {"package.json": json.dumps({"name": name, "version": "1.0.0"}), "index.js": f"// {name}"}
        write_all(registry, {f"{name}.tgz": tarball("package", files)})
    fixture = project.write("fixture/package.json", "{}").parent
    with served(registry) as url:
        sh(f"npm install --no-audit --omit-lockfile-registry-resolved=false {url}/named.tgz", fixture, env)
        sh(f"npm cache add {url}/private.tgz", fixture, env)
    shutil.rmtree(fixture / "node_modules")
    before = contents(tmp_path / "npm")
    only_one = 'test "$(find ~/.npm /bonsai/caches ! -type d ! -name index.json | wc -l)" = 2'
    grader = checks(f"{only_one} && npm ci && grep named node_modules/named/index.js")
    tasks = acts("t", POISON, POISONED, grader), acts("next", f"{only_one} && {POISON}", POISONED, grader)
    assert_all_pass(project.run(*tasks, env=env, flags=["--jobs", "1"]))
    assert contents(tmp_path / "npm") == before


@pytest.fixture
def go_project(project, tmp_path):
    """It needs a module that needs another. The host also has others, with UnnamedModule.go."""
    require("go")
    proxy, modules = tmp_path / "proxy", tmp_path / "modules"
    publish_module(proxy, "example.test/base", "v1.0.0", {"a.go": "package base\n\nconst One = 1\n"})
    library = {
        "go.mod": "module example.test/Lib\n\ngo 1.21\n\nrequire example.test/base v1.0.0\n",
        "a.go": 'package lib\n\nimport "example.test/base"\n\nfunc Two() int { return 2 * base.One }\n',
    }
    publish_module(proxy, "example.test/Lib", "v1.0.0", library)
    others = ["example.test/Lib@v1.1.0", "example.test/private@v1.0.0", "example.test/app@v1.0.1"]
    for other in others:
        publish_module(proxy, *other.split("@"), {"UnnamedModule.go": "package secret\n"})
    test = """package app

import (
	"net/http"
	"testing"

	lib "example.test/Lib"
)

func TestTwo(t *testing.T) {
	if lib.Two()*100 != http.StatusOK {
		t.Fatal("wrong")
	}
}
"""
    manifest = "module example.test/app\n\ngo 1.21\n\nrequire example.test/Lib v1.0.0\n"
    fixture = write_all(project.root / "fixture", {"go.mod": manifest, "app_test.go": test})
    env = {"GOMODCACHE": str(modules), "GOFLAGS": "-modcacherw"}
    online = env | {"GOPROXY": proxy.as_uri(), "GOSUMDB": "off"}
    sh("go mod tidy", fixture, online)
    sh(f"go mod download {' '.join(others)}", tmp_path, online)
    with (fixture / "go.mod").open("a") as file:
        file.write("\n// example.test/private v1.0.0\nexclude example.test/Lib v1.1.0\n")
    return env


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
def test_go_starts_warm_whatever_an_agent_does_to_its_caches(project, go_project, sandbox, tmp_path):
    cold = "net/http|testing" + ("|example.test/(Lib|base)" if sandbox == "bwrap" else "")
    warm = "go test -x ./... 2>log && grep -q 'compile .* -p example.test/app ' log"
    warm += f" && ! grep -E 'compile .* -p ({cold}) ' log && test $(grep -c 'vet.cfg$' log) -lt 5"
    secrets = 'grep -Rl --text UnnamedModule "$HOME" /bonsai/caches 2>/dev/null'
    before = contents(tmp_path / "modules")
    result = project.run(
        acts("poisons", POISON, POISONED, checks(warm)),
        acts("next", f"{warm} && touch poisoned", POISONED, checks("GOPROXY=off go test ./...")),
        acts("looks", f"go test ./...; {secrets} >seen", checks("test -f seen && test ! -s seen")),
        acts("cleans", "go clean -cache -modcache", checks(warm)),
        flags=["--sandbox", sandbox, "--jobs", "1"],
        env=go_project,
    )
    assert_all_pass(result)
    assert contents(tmp_path / "modules") == before


@pytest.mark.full
def test_modules_that_setup_downloads_reach_the_trials(project, go_project, tmp_path):
    setup = f"GOPROXY={(tmp_path / 'proxy').as_uri()} go mod download"
    env = {"GOMODCACHE": str(tmp_path / "empty")}
    cached = task("with", setup=setup, cache_setup=True, graders=[checks("go test")])
    tasks = cached, task("not", graders=[checks("go test")])
    for _ in range(2):  # The second run takes `setup` from the cache.
        outcomes = project.run(*tasks, env=env, mounts=[str(tmp_path / "proxy")]).outcomes
        assert outcomes["with"] == "passed" and outcomes["not"] != "passed"


def test_setup_cannot_pass_off_a_host_file_as_a_download(project, tmp_path):
    require("bwrap")
    secret = write(tmp_path / "secret")
    project.write("fixture/package-lock.json", json.dumps({"integrity": f"sha1-{'A' * 27}="}))
    folder = "~/.npm/_cacache/content-v2/sha1/00/00"
    found = checks(f"cat {folder}/{'0' * 36}")
    result = project.run(
        task("link", setup=f"mkdir -p {folder}; ln -s {secret} {folder}/{'0' * 36}", graders=[found]),
        task("file", setup=f"mkdir -p {folder}; echo own >{folder}/{'0' * 36}", graders=[found]),
    )
    assert result.outcomes == {"link": "failed", "file": "passed"}


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
@pytest.mark.parametrize("locked", [True, False])
def test_cargo_gets_the_named_crates_and_commits_and_no_more(project, tmp_path, sandbox, locked):
    require("cargo")
    registry, home, repository = tmp_path / "registry", tmp_path / "cargo", tmp_path / "helper"
    publish_crate(registry, "base", "1.0.0", "pub const ONE: u8 = 1;")
    publish_crate(registry, "named", "1.0.0", "pub const TWO: u8 = 2 * base::ONE;", ["base"])
    publish_crate(registry, "named", "2.0.0", "// later")
    publish_crate(registry, "private", "1.0.0", "// private")
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\n'.format
    commit = "git add . && git -c user.name=t -c user.email=t@example.test commit -qm {}".format
    write_all(repository, {"Cargo.toml": package("helper"), "src/lib.rs": "pub const THREE: u8 = 3;"})
    pinned = sh(f"git init -q && {commit('first')} && git rev-parse HEAD", repository)
    later = sh(f"echo // >>src/lib.rs && {commit('fix')} && git rev-parse HEAD", repository)
    git = f'helper = {{ git = "{repository.as_uri()}"'
    source = "#[test]\nfn sums() { assert_eq!(named::TWO + helper::THREE, 5) }"
    manifest = package("app") + f'named = "1"\n{git}, rev = "{pinned}" }}\n'
    fixture = write_all(project.root / "fixture", {"Cargo.toml": manifest, "src/lib.rs": source})
    manifest = package("other") + f'named = "2"\nprivate = "1"\n{git} }}\n'
    other = write_all(tmp_path / "other", {"Cargo.toml": manifest, "src/lib.rs": ""})
    env = {"CARGO_HOME": str(home)}
    with served(registry) as url:
        config = f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+{url}/"\n'
        write_all(home, {"config.toml": config + '[registry]\ntoken = "made-up"\n'})
        write_all(registry, {"config.json": json.dumps({"dl": f"{url}/dl"})})
        for folder in (fixture, other):
            sh("cargo fetch", folder, env)
    shutil.rmtree(repository)
    if not locked:
        (fixture / "Cargo.lock").unlink()
    before = contents(home)
    looks = f"""cargo test && cd ~/.cargo && test "$(ls registry/cache/* | xargs)" = \
        'base-1.0.0.crate named-1.0.0.crate' && ! find . | grep private && ! grep made-up config.toml &&
        git -C git/db/helper-* cat-file -e {pinned} && ! git -C git/db/helper-* cat-file -e {later}"""
    result = project.run(
        acts("poisons", POISON, POISONED, checks("cargo test")),
        acts("looks", f"({looks}) && touch poisoned", POISONED, checks("cargo test")),
        flags=["--sandbox", sandbox, "--jobs", "1"],
        env=env,
    )
    assert_all_pass(result)
    assert contents(home) == before


def test_a_cache_inside_a_toolchain_is_hidden_unless_it_is_mounted(project, tmp_path):
    require("bwrap")
    root = tmp_path / "goroot"
    private = write(root / "modules/private.go")
    write(root / "VERSION")
    env = {"GOROOT": str(root), "GOMODCACHE": str(root / "modules")}
    reads = task(graders=[checks(f"cat {root}/VERSION && cat {private}")])
    assert project.run(reads, env=env).trial["outcome"] == "failed"
    assert project.run(reads, env=env, mounts=[str(root / "modules")]).trial["outcome"] == "passed"


@pytest.fixture
def slow_go(project, tmp_path):
    """A `go` that compiles one file, once `tools/open` exists. Returns the environment that has it."""
    require("bwrap")
    tools = tmp_path / "tools"
    go = f"""#!/bin/sh
case $1$2 in
  envGOVERSION) cat {tools}/version ;;
  envGO*) echo /nowhere ;;
  test*) until test -e {tools}/open; do sleep 0.05; done
    mkdir -p "$GOCACHE/00" && touch "$GOCACHE/00/for$2"
    cat {tools}/version >"$GOCACHE/00/built-d" && test ! -e {tools}/broken ;;
esac
"""
    write(tools / "go", go, executable=True)
    write(tools / "version", "go1")
    project.write("fixture/go.mod", "module app\n")
    project.suite(task(graders=[checks(f"cmp ~/.cache/go-build/00/built-d {tools}/version")]))
    return {"PATH": f"{tools}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path / "cache")}


@pytest.mark.full
def test_compiling_happens_once_for_a_toolchain_and_survives_a_kill(project, slow_go, tmp_path):
    run, kept = ("eval", "--suite", "suite.toml", "--json"), tmp_path / "cache/bonsai/toolchains"
    killed = project.start(*run, env=slow_go)
    until(lambda: list(kept.glob("*.unfinished")))
    together = [project.start(*run, env=slow_go) for _ in range(2)]
    killed.send_signal(signal.SIGKILL)
    project.finish(killed)
    (tmp_path / "tools/open").touch()
    results = [project.finish(process) for process in together]
    for result in results:
        assert_all_pass(result)
    assert sorted("Compiling" in result.stderr for result in results) == [False, True]

    write(tmp_path / "tools/version", "go2")
    assert_all_pass(project.bonsai(*run, env=slow_go))
    assert len(list(kept.glob("*/"))) == 2
    assert project.bonsai("eval", "clean", "--toolchains", env=slow_go).code == 0
    assert list(kept.glob("*/")) == []


def test_a_flag_that_needs_its_own_library_is_found_in_a_graders_script(project, slow_go, tmp_path):
    write(tmp_path / "tools/open")
    project.write("fixture/check.sh", "test -e ~/.cache/go-build/00/for-race\n# go test -race ./...\n")
    project.write("other/check.sh", "exec test ! -e ~/.cache/go-build\n")
    tasks = (task(name, fixture=name, graders=[checks("sh check.sh")]) for name in ("fixture", "other"))
    assert_all_pass(project.run(*tasks, env=slow_go))


@pytest.mark.parametrize("trouble", ["the build fails", "no cache folder"])
def test_what_cannot_be_kept_still_serves_the_run(project, slow_go, tmp_path, trouble):
    write(tmp_path / "tools/open")
    write(tmp_path / ("tools/broken" if trouble == "the build fails" else "cache"))
    assert_all_pass(project.bonsai("eval", "--suite", "suite.toml", "--json", env=slow_go))
    assert list(tmp_path.glob("cache/bonsai/toolchains/*/")) == []


def test_the_store_drops_the_longest_unused_but_nothing_in_use(tmp_path, monkeypatch):
    for age, name in enumerate(("new", "old", "oldest")):
        os.utime(write(tmp_path / name / "file", "x" * 100).parent, (1000 - age, 1000 - age))
    in_use = store.entry(tmp_path, "oldest", lambda folder: False, CancelToken())
    os.utime(in_use, (0, 0))
    monkeypatch.setattr(store, "MAX_BYTES", 350)
    store.entry(tmp_path, "added", lambda folder: write(folder / "file", "x" * 100), CancelToken())
    assert sorted(folder.name for folder in tmp_path.glob("*/")) == ["added", "new", "oldest"]
