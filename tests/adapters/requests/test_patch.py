"""A patch, applied to the base by git, must give the bytes that the agent left."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.adapters.requests.checkout import Checkout, NotAtBase
from bonsai_eval.adapters.requests.objects import NoPatch
from bonsai_eval.adapters.requests.patch import patch_of
from tests.support.benchmarks import contents, git, repository, write

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Case:
    def __init__(self, folder, files, *init_flags):
        self.root, self.pristine = folder / "the work", folder / "pristine"
        self.base = repository(self.root, files, *init_flags)
        shutil.copytree(self.root, self.pristine, symlinks=True)

    def patch(self, edit, limit=2**20):
        with closing(Checkout(self.root, self.base[:10])) as checkout:
            write(self.root, edit) if isinstance(edit, dict) else edit()
            return patch_of(checkout, limit)

    def applied(self, patch):
        if patch.text:
            git(self.pristine, "apply", stdin=patch.text.encode())
        return contents(self.pristine)

    def assert_faithful(self, edit):
        patch = self.patch(edit)
        assert patch.omitted == ()
        assert self.applied(patch) == contents(self.root)
        return patch


def commit(root, files):
    write(root, files)
    git(root, "commit", "-qam", "more")


def test_binaries_are_left_out_and_listed(tmp_path):
    case = Case(tmp_path, {"a.py": b"x = 1\n", "logo.png": PNG})
    patch = case.patch(
        {"a.py": b"x = 2\n", "__pycache__/a.pyc": b"\xa7\r\r\n\0", "new.png": PNG, "logo.png": PNG * 2}
    )
    assert patch.omitted == ("__pycache__/a.pyc", "logo.png", "new.png")
    assert case.applied(patch) == {"a.py": (b"x = 2\n", False), "logo.png": (PNG, False)}


@pytest.mark.parametrize("hash", ["sha1", "sha256"])
def test_crlf_and_a_missing_final_newline_are_kept(tmp_path, hash):
    case = Case(tmp_path, {"dos": b"a\r\nb\r\n", "bare": b"a\nb"}, f"--object-format={hash}")
    patch = case.assert_faithful({"dos": b"a\r\nc\r\n", "bare": b"a\nc"})
    assert "-b\r\n+c\r\n" in patch.text


def test_text_in_another_encoding_is_kept(tmp_path):
    Case(tmp_path, {"old": b"caf\xe9\n"}).assert_faithful({"old": b"caf\xe9s\n", "new": b"\xff\n"})


def test_a_binary_in_the_way_is_deleted(tmp_path):
    case = Case(tmp_path, {"data": PNG})
    case.assert_faithful(lambda: ((case.root / "data").unlink(), write(case.root, {"data/a": b"a\n"})))


@pytest.mark.parametrize("who", ["workspace", "agent"])
def test_no_git_setting_bends_the_patch_or_is_run(tmp_path, monkeypatch, who):
    case = Case(tmp_path, {"a.py": b"one\r\n$Id$\r\n", "b.py": b"b\n"})
    spy = tmp_path / "spy"
    write(tmp_path, {"spy": f"#!/bin/sh\ntouch {tmp_path}/ran\n".encode()})
    spy.chmod(0o755)
    config = (
        f"[core]\nautocrlf = true\nfsmonitor = {spy}\nquotePath = false\n[color]\nui = always\n"
        f'[diff]\nnoprefix = true\ncontext = 0\nexternal = {spy}\n[filter "f"]\nclean = {spy}\n'
    ).encode()

    def meddle():
        git(case.root, "update-index", "--assume-unchanged", "a.py")
        git(case.root, "replace", "-f", "HEAD:a.py", "HEAD:b.py")
        hooks = {".git/hooks/post-index-change": spy.read_bytes(), ".git/info/exclude": b"new.py\n"}
        old = (case.root / ".git/config").read_bytes()
        write(
            case.root, {**hooks, ".git/config": old + config, ".git/info/attributes": b"* -diff filter=f\n"}
        )
        (case.root / ".git/hooks/post-index-change").chmod(0o755)
        write(tmp_path, {".gitconfig": config})
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("GIT_DIR", str(tmp_path / "nowhere"))

    def edit():
        if who == "agent":
            meddle()
        files = {"a.py": b"two\r\n$Id: x $\r\n", "new.py": b"new\r\n", ".gitignore": b"new.py\n"}
        write(case.root, {**files, ".gitattributes": b"*.py -diff filter=f\n"})

    if who == "workspace":
        meddle()
    assert "+two\r\n" in case.assert_faithful(edit).text
    assert not (tmp_path / "ran").exists()


def test_files_that_a_checkout_converts_are_no_change(tmp_path):
    case = Case(tmp_path, {".gitattributes": b"*.bat text eol=crlf\n", "a.bat": b"a\r\n", "b.bat": b"b\r\n"})
    assert git(case.root, "show", "HEAD:a.bat") == b"a\n"
    assert "b.bat" not in case.assert_faithful({"a.bat": b"a\r\nmore\r\n"}).text


def test_modes_do_not_count_where_the_repository_says_so(tmp_path):
    case = Case(tmp_path, {"a": b"1\n", "b": b"1\n"})
    git(case.root, "config", "core.fileMode", "false")
    (case.root / "a").chmod(0o755)
    assert case.applied(case.patch({"a": b"2\n"})) == {"a": (b"2\n", False), "b": (b"1\n", False)}


def test_a_checkout_with_autocrlf_is_at_its_base(tmp_path):
    case = Case(tmp_path, {"a": b"1\n"})
    git(case.root, "config", "core.autocrlf", "true")
    write(case.root, {"a": b"1\r\n"})
    assert case.patch({}).text == ""


def test_what_was_ignored_at_the_start_stays_out_unless_tracked(tmp_path):
    case = Case(tmp_path, {".gitignore": b"build/\n", "build/kept": b"1\n"})
    write(
        case.root,
        {"build/old": b"1\n", "env/.gitignore": b"*\n", ".git/info/exclude": b"mine\n", "mine": b""},
    )
    patch = case.patch(dict.fromkeys(("build/kept", "build/new", "env/lib", "mine"), b"2\n"))
    assert (patch.text.count("diff --git"), patch.omitted) == (1, ())
    assert case.applied(patch)["build/kept"] == (b"2\n", False)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda root: write(root, {"a": b"2\n"}),
        lambda root: write(root, {"a.orig": b""}),
        lambda root: (root / "a").unlink(),
        lambda root: (root / "a").chmod(0o755),
        lambda root: [commit(root, {"a": content}) for content in (b"2\n", b"3\n")],
        lambda root: (commit(root, {"a": b"2\n"}), write(root, {"a": b"3\n"})),
    ],
)
def test_a_workspace_that_differs_from_its_base_is_refused(tmp_path, spoil):
    case = Case(tmp_path, {"a": b"1\n"})
    spoil(case.root)
    with pytest.raises(NotAtBase, match="differs from its base commit: a"):
        case.patch({})


def test_a_patch_applies_on_the_set_up_commit_and_holds_none_of_it(tmp_path):
    case = Case(tmp_path, {"a": b"1\n", "setup.py": b"loose\n", "tox.ini": b"quiet\n"})
    for root in case.root, case.pristine:
        commit(root, {"setup.py": b"pinned\n", "tox.ini": b"loud\n"})
    patch = case.assert_faithful({"a": b"2\n", "setup.py": b"pinned\nmore\n"})
    assert "tox.ini" not in patch.text
    assert not (case.root / ".git/bonsai-start").exists()


def test_an_earlier_attempts_commit_is_not_taken_for_set_up(tmp_path):
    case = Case(tmp_path, {"a": b"1\n"})
    case.assert_faithful(lambda: commit(case.root, {"a": b"2\n"}))
    for _ in range(2):
        with pytest.raises(NotAtBase, match=f"git reset --hard {case.base[:10]}"):
            case.patch({})
    git(case.root, "reset", "-q", "--hard", case.base)
    assert case.patch({}).text == ""


def test_the_size_limit_is_exact(tmp_path):
    size = len(Case(tmp_path / "1", {"a": b"1\n"}).patch({"a": b"2\n"}).text)
    assert Case(tmp_path / "2", {"a": b"1\n"}).patch({"a": b"2\n"}, size).text
    with pytest.raises(NoPatch, match="max_patch_bytes"):
        Case(tmp_path / "3", {"a": b"1\n"}).patch({"a": b"2\n"}, size - 1)


def test_a_patch_that_holds_the_key_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-0123456789")
    with pytest.raises(NoPatch, match="OPENAI_API_KEY"):
        Case(tmp_path, {"a": b"1\n"}).patch({"a": b"made-up-key-0123456789\n"})


NAMES = st.sampled_from(
    [
        "a",
        "a/b",
        "d/e.py",
        "d",
        "sp ace",
        "é",
        'q"uote',
        "-x",
        "new\nline",
        "t\tab",
        "b\\s",
        "*",
        "end ",
        ":(x)",
    ]
    + ([os.fsdecode(b"\xff")] if os.uname().sysname == "Linux" else [])
)
LINES = [
    b"one\n",
    b"two\r\n",
    b"\r",
    b"\n",
    b"bare",
    b"-- a\n",
    b"diff --git a/a b/a\n",
    b"\\ No\n",
    b" \t\n",
]
TEXTS = st.lists(st.sampled_from([*LINES, "é\u2028\n".encode(), b"\xef\xbb\xbf", b"\xe9\n"]), max_size=8).map(
    b"".join
)
VERBS = st.sampled_from(["write", "append", "append", "delete", "rename", "chmod", "link", "commit"])


def make_room(root, name):
    path = root / name
    if path.parent != root and (path.parent.is_symlink() or path.parent.is_file()):
        path.parent.unlink()
    path.parent.mkdir(exist_ok=True)
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    return path


def act(root, verb, pick, name, text):
    files = sorted(path for path, content in contents(root).items() if isinstance(content, tuple))
    existing = root / files[pick % len(files)] if files else None
    if verb == "commit":
        git(root, "add", "-A")
        git(root, "commit", "-q", "--allow-empty", "--amend" if pick % 2 else "--no-edit", "-m", "work")
    elif verb == "link":
        make_room(root, name).symlink_to("no where")
    elif verb == "write" or existing is None:
        make_room(root, name).write_bytes(text)
    elif verb == "append":
        existing.write_bytes(existing.read_bytes()[pick:] + text)
    elif verb == "chmod":
        existing.chmod(existing.stat().st_mode ^ 0o111)
    else:
        moved = existing.rename(root.parent / "moved")
        if verb == "rename":
            moved.rename(make_room(root, name))


@pytest.mark.parametrize("examples", [15, pytest.param(100, marks=pytest.mark.full)])
def test_random_edits_are_reproduced(examples):
    @settings(max_examples=examples)
    @given(
        st.dictionaries(NAMES, TEXTS, min_size=2, max_size=5),
        st.lists(st.tuples(VERBS, st.integers(0, 5), NAMES, TEXTS), min_size=2, max_size=8),
    )
    def check(files, edits):
        files = {
            name: text
            for name, text in files.items()
            if name.partition("/")[0] == name or name[0] not in files
        }
        with tempfile.TemporaryDirectory() as folder:
            case = Case(Path(folder), files)
            case.assert_faithful(lambda: [act(case.root, *edit) for edit in edits])

    check()
