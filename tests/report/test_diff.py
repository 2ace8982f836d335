import pytest

from bonsai_eval.core.changes import Change, Entry
from bonsai_eval.report.diff import change_diff
from tests.store.samples import file


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (file(b"a\n"), file(b"a\n", 0o755), "mode 644 became 755"),
        (file(b"a\n"), None, "(+0 -1)\n@@ -1,1 +0,0 @@\n-a"),
        (None, file(b"caf\xe9\n"), "(+1 -0)\n@@ -0,0 +1,1 @@\n+caf\\xe9"),
        (None, file(b"\0\1"), "not shown as text: absent before, 2 bytes after"),
        (
            Entry("file", 0o644, 5),
            Entry("file", 0o644, 6),
            "not shown as text: 5 bytes before, 6 bytes after",
        ),
        (file(b""), Entry("special", 0o644), "file became special"),
    ],
)
def test_each_kind_of_change_is_described(before, after, expected):
    assert change_diff(Change("x", before, after)) == expected
