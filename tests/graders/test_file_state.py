import pytest


@pytest.mark.parametrize(
    ("script", "keys", "outcome", "details"),
    [
        (":", {"exists": False}, "passed", "does not exist"),
        ("touch a", {"exists": False}, "failed", "exists (file)"),
        ("ln -s nowhere a", {"exists": False}, "failed", "exists (symlink)"),
        ("mkdir a", {"exists": True}, "passed", "exists"),
        ("ln -s nowhere a", {"exists": True}, "failed", "it does not"),
        ("echo new > a", {"contains": ["new"], "not_contains": ["old"]}, "passed", "as expected"),
        ("echo New > a", {"contains": ["new"]}, "failed", 'contain "new"; actual: "New\\n"'),
        ("printf 'x\\nold' > a", {"not_contains": ["old"]}, "failed", "line 2"),
        (":", {"not_contains": ["old"]}, "failed", "it does not"),
        ("mkfifo a", {"not_contains": ["old"]}, "failed", "regular file"),
        ("ln -s a a", {"not_contains": ["old"]}, "failed", "cannot be read"),
        ("printf '\\377\\376o\\0l\\0d\\0' > a", {"not_contains": ["old"]}, "failed", "UTF-8"),
        ("dd if=/dev/zero of=a bs=1 count=0 seek=67108865", {"not_contains": ["old"]}, "failed", "64 MiB"),
        ("printf 'x\\r\\ny' > a", {"contains": ["x\ny"]}, "passed", "as expected"),
        ("printf 'x\\r\\ny' > a", {"not_contains": ["x\ny"]}, "failed", "line 1"),
        ("ln -s notes.txt a", {"contains": ["first"]}, "passed", "as expected"),
    ],
)
def test_verdict(bench, script, keys, outcome, details):
    bench.act(script)
    grade = bench.grade("file-state", path="a", **keys)
    assert (grade.outcome, details in grade.details) == (outcome, True), grade.details


@pytest.mark.parametrize("path", ["file", "folder/expected.txt"])
def test_a_link_to_the_expected_file_is_not_followed(bench, path):
    expected = bench.project.write("expected.txt", "the answer\n")
    (bench.workspace.root / "file").symlink_to(expected)
    (bench.workspace.root / "folder").symlink_to(expected.parent)
    grade = bench.grade("file-state", path=path, exact_file="expected.txt")
    assert (grade.outcome, grade.details) == (
        "failed",
        f"{path} leads through a link that leaves the worktree",
    )


@pytest.mark.parametrize(
    ("expected", "outcome", "details"),
    [
        ("first\n", "passed", "as expected"),
        ("first\r\n", "failed", "only in how it was saved: expected.txt has CRLF line endings"),
        ("\ufefffirst\n", "failed", "expected.txt has LF line endings and a byte order mark"),
        ("first", "failed", 'line 1: expected "first"; actual: "first\\n"'),
        ("first\nsecond\n", "failed", 'line 2: expected "second\\n"; actual: the end of the file'),
    ],
)
def test_exact_file_names_the_difference(bench, expected, outcome, details):
    bench.project.write("expected.txt", expected)
    grade = bench.grade("file-state", path="notes.txt", exact_file="expected.txt")
    assert (grade.outcome, details in grade.details) == (outcome, True), grade.details


def test_an_expected_file_that_vanished_is_not_the_agents_failure(bench):
    assert bench.grade("file-state", path="notes.txt", exact_file="gone.txt").outcome == "inconclusive"
