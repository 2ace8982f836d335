import codecs
import os

import pytest

from bonsai_eval.core.errors import InputError
from bonsai_eval.core.spec import Spec
from bonsai_eval.documents.load import MAX_BYTES, MAX_NESTING, load_toml


class Note(Spec):
    text: str


@pytest.fixture
def path(tmp_path):
    return tmp_path / "café note.toml"


def refusal(path):
    with pytest.raises(InputError) as caught:
        load_toml(path, Note)
    return str(caught.value).removeprefix(str(path))


def test_bom_and_crlf_change_nothing(path):
    path.write_bytes(codecs.BOM_UTF8 + 'text = """\r\né\r\n"""\r\n'.encode())
    assert load_toml(path, Note).text == "é\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('\ntext = "é"'.encode("cp1252"), ":2: byte 0xE9 is not UTF-8; save the file as UTF-8"),
        ('text = "a"'.encode("utf-16"), ":1: is UTF-16, not UTF-8"),
        ('text = "a"'.encode("utf-16-le"), "save the file as UTF-8"),
        ("\ntext = \u201ca\u201d".encode(), "use straight quotes"),
        (rb'text = "C:\path"', "double it, or use single quotes"),
        (b'text = "a"\rother = 1\r', "LF or CRLF"),
        (b'text = "a"\ntext = "b"\n', ":2: is not valid TOML"),
        (b'text = """\nunfinished\n', ":2: is not valid TOML"),
        (b"text = " + b"9" * 5000, ":1: is not valid TOML: integer number overflowed"),
        (b"text = 0x" + b"f" * 5000, "integer number overflowed at line 1"),
        (b"\ntext = " + b"[" * 100_000, ":2: is nested deeper than the limit of 32"),
        (b"text = " + b"{a=" * 100_000, "nested deeper"),
        (b"a." * 100_000 + b"a = 1", "nested deeper"),
        (b"[" + b'"a" . ' * 100_000 + b"a]", "nested deeper"),
        (b"text = " + b"[" * MAX_NESTING + b"]" * MAX_NESTING, "must be a string, not an array"),
        (b"", ":1: text: is required"),
        (b'text = "a"\n"\\u001b[2J\\n" = 1', ":2: \\x1b[2J\\n: unknown key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(path, content, message):
    path.write_bytes(content)
    assert message in refusal(path)


def test_brackets_and_dots_in_text_are_not_nesting(path):
    path.write_text(f'# {"[" * 99}\ntext = "{"[a." * 99}{".a" * 99}"')
    assert load_toml(path, Note).text.startswith("[a.")


def test_what_is_no_file_is_refused_without_blocking(path):
    assert "cannot be read: No such file" in refusal(path)
    os.mkfifo(path)
    assert "is not a regular file" in refusal(path)


def test_an_oversized_file_is_refused_unread(path):
    path.touch()
    os.truncate(path, MAX_BYTES + 1)
    assert "larger than the limit of 128 MiB" in refusal(path)
