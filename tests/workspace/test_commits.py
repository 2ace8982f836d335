"""Fixtures, hidden tests and patches that come from git."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from bonsai_eval.models.replay.recording import HEADING
from tests.support.history import ENV, History
from tests.support.model_server import Answer
from tests.support.outside import PUPPET, puppet, running
from tests.support.programs import require
from tests.support.project import call, task
from tests.support.recording import REPLAY, by_prompt, record

TEST = (
    "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(calc.{}, {})\n"
)
UNITTEST = "python3 -m unittest discover -s tests"
LARGE = "".join(f"# line {number}\n" for number in range(1500))
BEFORE = {
    "calc.py": LARGE + "def add(a, b):\n    return a - b\nOLD = 1\n",
    "tests/test_old.py": TEST.format("OLD", 1),
    "gone/old.txt": "old\n",
}
AFTER = {
    "calc.py": LARGE + "def add(a, b):\n    return a + b  # the-later-fix\n",
    "tests/test_old.py": None,
    "tests/test_add.py": TEST.format("add(2, 3)", 5) + "# the-later-test\n",
    "gone/old.txt": None,
    "data.bin": b"\0\xff\r\n",
    "run.sh": "exit 0\n",
}
SOURCE = ["calc.py", "gone", "data.bin", "run.sh"]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def history(project):
    made = History(project.root / "repo")
    made.before, made.after = made.commit(BEFORE), made.commit(AFTER)
    return made


def at(rev, **keys):
    return {"git": "repo", "rev": rev, **keys}


def fixing(history, id="t", **keys):
    hidden = {"rev": history.after, "paths": ["tests"]}
    defaults = {
        "fixture": at(history.before[:8]),
        "mock": {"patch": {"rev": history.after, "paths": SOURCE}},
        "graders": [{"type": "test-pass", "command": UNITTEST, "hidden": hidden}],
    }
    return task(id, **defaults | keys)


def shell(id, line, **keys):
    return task(id, graders=[{"type": "test-pass", "command": line}], **keys)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_a_past_fix_is_a_task_and_the_clone_is_only_read(project, history):
    patch = subprocess.check_output(
        ["git", "diff", "--binary", history.before, history.after, "--", *SOURCE], cwd=history.folder, env=ENV
    )
    project.write("fix.patch", patch)
    project.write("saved.patch", b"\xef\xbb\xbf" + patch.replace(b"\n", b"\r\n"))
    project.write("wide.patch", patch.decode().replace("\n", "\r\n").encode("utf-16"))
    trap = project.write("trap.sh", f"#!/bin/sh\ntouch '{project.root}/sprung'\ncat\n")
    trap.chmod(0o755)
    for key in ("core.fsmonitor", "filter.x.smudge", "diff.x.textconv", "diff.external", "core.pager"):
        history.git("config", key, f"'{trap}'")
    history.git("replace", history.before, history.after)
    project.write("repo/.git/info/attributes", "* filter=x diff=x\n")
    untouched = contents(history.folder)
    whole = 'test -x run.sh -a ! -e gone && test "$(od -An -tx1 data.bin | tr -d " ")" = 00ff0d0a'
    tasks = [
        fixing(history, "by-rev"),
        fixing(history, "idle", mock={}),
        fixing(history, "ask", autonomy="ask"),
    ]
    tasks += [fixing(history, name, mock={"patch": f"{name}.patch"}) for name in ("fix", "saved", "wide")]
    for each in tasks:
        each["graders"].append({"type": "test-pass", "command": whole})
    for key in ("required", "forbidden"):
        tasks.append(fixing(history, key, graders=[{"type": "tool-effects", key: ["workspace-mutation"]}]))
    result = project.run(*tasks)
    assert result.outcomes == {
        **dict.fromkeys(("by-rev", "fix", "saved", "wide", "required"), "passed"),
        **dict.fromkeys(("idle", "ask", "forbidden"), "failed"),
    }
    assert contents(history.folder) == untouched
    assert not (project.root / "sprung").exists()


def test_the_worktree_has_the_commits_own_bytes_and_one_commit(project):
    history = History(project.root / "repo")
    history.commit(
        {"pkg/v.txt": "$Format:%H$ $Id$\n", "pkg/crlf.txt": "a\r\n", "pkg/lf.txt": "a\n", "top": ""}
    )
    (history.folder / "pkg/link").symlink_to("lf.txt")
    history.git("add", "pkg/link")
    rules = "v.txt export-subst ident\nlf.txt export-ignore eol=crlf\n"
    first = history.commit({".gitattributes": rules, "pkg/run.sh": ""})
    history.git("config", "core.autocrlf", "true")
    lines = [
        'test "$(ls -A | xargs)" = ".git crlf.txt lf.txt link run.sh v.txt"',
        "test \"$(cat v.txt)\" = '$Format:%H$ $Id$'",
        'test "$(cat crlf.txt link | wc -c)" -eq 5 -a -L link -a -x run.sh -a ! -x v.txt',
        'test "$(git rev-list --all --count)" = 1 && test -z "$(git status --porcelain)"',
        f"! git cat-file -e {first}",
    ]
    result = project.run(
        *(shell(f"t{n}", line, fixture=at("main", path="pkg")) for n, line in enumerate(lines)),
        shell("empty", 'test "$(ls -A)" = .git', fixture=None),
    )
    assert set(result.outcomes.values()) == {"passed"}, result.stdout


@pytest.mark.full
def test_what_the_clone_lacks_is_named_with_its_line_and_fix(project, history):
    history.git("config", "uploadpack.allowFilter", "true")
    history.git("clone", "-q", "--depth=1", history.folder.as_uri(), "../shallow")
    history.git("clone", "-q", "--filter=blob:none", history.folder.as_uri(), "../partial")
    for clone, cause in (("shallow", "the shallow clone lacks"), ("partial", "as a partial clone does")):
        fixture = {"git": clone, "rev": history.before}
        untouched = contents(project.root / clone)
        refused = project.run(task(fixture=fixture))
        assert (refused.code, cause in refused.stderr, "suite.toml:" in refused.stderr) == (1, True, True)
        assert contents(project.root / clone) == untouched
        subprocess.run(
            refused.stderr.partition("run `")[2].partition("`")[0], shell=True, check=True, env=ENV
        )
        assert project.run(task(fixture=fixture)).code == 0


@pytest.mark.full
def test_only_the_selected_tasks_commits_are_needed_but_validate_checks_all(project, history):
    typo = fixing(history, "typo", mock={"patch": {"rev": "main", "paths": ["clac.py"]}})
    assert (
        project.run(task(fixture=at("main")), task("lost", fixture=at("0" * 40)), flags=["--task", "t"]).code
        == 0
    )
    assert "tasks[1].fixture.rev: `0000" in project.bonsai("eval", "validate", "--suite", "suite.toml").stderr
    project.suite(typo)
    assert (
        "neither commit has `clac.py`" in project.bonsai("eval", "validate", "--suite", "suite.toml").stderr
    )


def test_a_commit_that_holds_the_suite_lacks_its_private_files(project):
    history = History(project.root / "repo")
    line = 'test "$(git ls-files | xargs)" = "code.txt evals/notes.md evals/recordings/own.toml"'
    grader = {"type": "test-pass", "command": line, "hidden": "hidden"}
    each = task(fixture={"git": "..", "rev": "main"}, prompt=None, prompt_file="t.md", graders=[grader])
    text = project.suite(each, file="repo/evals/suite.toml").read_text()
    names = ("code.txt", "evals/notes.md", "evals/t.md", "evals/hidden/check.txt")
    tapes = {"evals/recordings/s/t-run-1.toml": HEADING, "evals/recordings/own.toml": ""}
    history.commit({"evals/suite.toml": text, **dict.fromkeys(names, "text"), **tapes})
    assert project.bonsai("eval", "--suite", "repo/evals/suite.toml").code == 0


def with_submodule_and_lfs(project):
    inner, history = History(project.root / "inner"), History(project.root / "repo")
    inner.commit({"lib.txt": "pinned\n"})
    history.git("submodule", "-q", "add", "../inner", "vendor/lib")
    id = hashlib.sha256(b"large\n").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize 6\n"
    history.commit({".gitattributes": "*.bin filter=lfs -text\n", "a.bin": pointer, "pointer.txt": pointer})
    project.write(f"repo/.git/lfs/objects/{id[:2]}/{id[2:4]}/{id}", "large\n")
    line = 'test "$(cat vendor/lib/lib.txt a.bin | xargs)" = "pinned large" && grep -q oid pointer.txt'
    return history, line


@pytest.mark.full
def test_submodules_and_lfs_files_are_present_or_named(project):
    history, line = with_submodule_and_lfs(project)
    history.git("clone", "-q", ".", "../plain")
    history.git("rm", "-q", "vendor/lib")
    history.commit({})
    assert project.run(shell("t", line, fixture=at("main~1"))).code == 0
    plain = {"git": "plain", "rev": "main"}
    assert "lacks the submodule `vendor/lib`" in project.run(task(fixture=plain)).stderr
    assert "lacks the LFS file `a.bin`" in project.run(task(fixture=plain | {"without": ["vendor"]})).stderr
    assert project.run(task(fixture=plain | {"without": ["vendor", "a.bin"]})).code == 0


@pytest.mark.full
def test_a_branch_stays_pinned_for_resume_regrade_and_checkout(project, history):
    history.git("branch", "start", history.before)
    run = project.run(fixing(history, fixture=at("start"))).report
    assert run["provenance"]["commits"]["fixture"] == {"repo@start": history.before}
    history.git("branch", "-f", "start", history.commit({"calc.py": "raise SystemExit(1)", "new.txt": ""}))
    assert project.bonsai("eval", "--resume", run["run_id"]).code == 0
    assert project.bonsai("eval", "regrade", run["run_id"]).code == 0
    assert project.bonsai("eval", "checkout", run["run_id"], "t", "copy").code == 0
    assert (project.root / "copy/calc.py").read_text() == AFTER["calc.py"]
    assert not (project.root / "copy/new.txt").exists()


@pytest.mark.full
def test_a_live_run_and_its_replay_get_no_patch(project, history):
    steps = [call("bash", command="git log; ls -l; cat made"), call("bash", command="sed -i s/-/+/ calc.py")]
    scripts = {"fix": (*(Answer("", [each]) for each in steps), Answer("Done")), "idle": (Answer("Done"),)}
    tasks = [
        fixing(history, id, prompt=f"[[{id}]]", setup="echo 1 > made", autonomy="yolo") for id in scripts
    ]
    expected = {"fix": "passed", "idle": "failed"}
    assert record(project, by_prompt(scripts), *tasks).outcomes == expected
    assert project.run(*tasks, flags=REPLAY).outcomes == expected


@pytest.mark.full
def test_a_baseline_knows_a_task_by_content_and_not_by_hash(project, history):
    def digest(**keys):
        result = project.run(fixing(history, **keys))
        return result.report["provenance"]["tasks"]["t"].split("-")

    first = digest()
    history.after = history.commit({"unrelated.txt": ""})
    assert digest() == first
    history.after = history.commit({"tests/test_more.py": ""})
    assert [a == b for a, b in zip(digest(), first, strict=True)] == [False, True, True]
    assert digest(fixture=at("main~1"), mock={})[2] != first[2]


@pytest.mark.full
def test_prove_and_an_outside_agent_use_the_patch(project, history):
    require("bwrap")
    project.write("agent/main.py", PUPPET)
    fix = fixing(history, mock={"patch": {"rev": history.after, "paths": ["calc.py"]}})
    assert project.run(fix, agent="own", agents={"own": puppet()}).code == 0
    proved = project.bonsai("eval", "prove", "--suite", "suite.toml", "--json")
    assert proved.code == 0, proved.stdout
    assert {"reference", "no-op", "claim-only", "mutant"} <= set(json.dumps(proved.report).split('"'))


@pytest.mark.full
@pytest.mark.parametrize("root", ["..", "../agent", "../.."])
def test_nothing_later_is_reachable_though_suite_agent_and_environment_are_in_the_clone(
    project, history, root
):
    require("bwrap")
    history.commit({"agent/main.py": PUPPET, "bin/tool.sh": "# the-later-tool\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", history.folder / ".venv"], check=True)
    (packages,) = history.folder.glob(".venv/lib/*/site-packages")
    project.write(packages / "calc.py", AFTER["calc.py"])
    project.write(packages / "calc-2.dist-info/RECORD", "calc.py,,\n")
    project.write(packages / "calc-2.dist-info/direct_url.json", json.dumps({"url": history.folder.as_uri()}))
    project.write(packages / "library.py", "# the-installed-library\n")
    main = {"..": "agent/main.py", "../agent": "main.py", "../..": "repo/agent/main.py"}[root]
    places = f"/bonsai '{project.root.parent}'"
    look = (
        f"grep -rsohE 'the-later-(fix|test|tool)|the-installed-l.brary|{history.after[:20]}[0-9a-f]' {places}"
    )
    look += " --exclude=messages.json; git log --all --format=%s"
    fixture = {"git": "..", "rev": history.before}
    project.suite(
        running("t", look, fixture=fixture),
        file="repo/evals/suite.toml",
        agent="own",
        agents={"own": puppet(root, main)},
        mounts=[str(project.root.parent / "cache")],
    )
    project.write("../cache/bonsai/repositories/x/leak", "the-later-fix")
    path = f"{history.folder}/.venv/bin:{history.folder}/bin:{os.environ['PATH']}"
    result = project.bonsai("eval", "--suite", "repo/evals/suite.toml", "--json", env={"PATH": path})
    assert set(result.trial["output"].splitlines()) == {"the-installed-library", "Starting state", "Done."}


@pytest.mark.full
def test_a_url_is_cloned_once_and_fetched_for_a_branch(project, history):
    ssh = project.write(
        "ssh.sh", f"#!/bin/sh\necho >> '{project.root}/calls'\nexec git upload-pack '{history.folder}'\n"
    )
    ssh.chmod(0o755)
    env = {"GIT_SSH": str(ssh), "GIT_SSH_VARIANT": "simple"}

    def run(rev, line="true"):
        assert (
            project.run(shell("t", line, fixture={"git": "git@localhost:x.git", "rev": rev}), env=env).code
            == 0
        )
        return len((project.root / "calls").read_text())

    assert run(history.before) == run(history.after[:10]) == 1
    history.commit({"new.txt": ""})
    assert run("main", "test -e new.txt") == 2
    history.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},theme")
    history.commit({})
    refused = project.run(task(fixture={"git": "git@localhost:x.git", "rev": "main"}), env=env)
    assert "lacks the submodule `theme`" in refused.stderr and "clone it yourself" in refused.stderr


@pytest.mark.full
def test_many_commits_take_the_room_of_a_few(project):
    history = History(project.root / "repo")
    history.commit({"large.bin": os.urandom(2**21)})
    commits = [history.commit({"n.txt": str(number)}) for number in range(30)]
    tasks = [shell(f"t{n}", f"test $(cat n.txt) = {n}", fixture=at(id)) for n, id in enumerate(commits)]
    tasks[-1] = shell("last", f"test $(du -sm '{project.root}/target' | cut -f1) -lt 30", fixture=at("main"))
    assert project.run(*tasks, flags=["--sandbox", "none", "--jobs", "1"]).code == 0


@pytest.mark.full
def test_a_cluster_is_sent_the_commits(project):
    history, line = with_submodule_and_lfs(project)
    history.before, history.after = history.commit(BEFORE), history.commit(AFTER)
    result = project.run(
        fixing(history), shell("parts", line, fixture=at("main")), flags=["--cluster", "local"]
    )
    assert result.outcomes == {"t": "passed", "parts": "passed"}, result.stderr
