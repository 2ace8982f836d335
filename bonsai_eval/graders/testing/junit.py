"""Reading JUnit XML. A process that ran the agent's code wrote it, so it may be malformed or hostile."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.parsers import expat

from bonsai_eval.graders.testing.results import MAX_RESULT_BYTES, Case, Result, Run, Unreadable, case

MAX_DEPTH = 100
_CHUNK = 2**20
_VERDICTS: dict[str, Result] = {
    **dict.fromkeys(("failure", "failed", "fail", "error"), "failed"),
    **dict.fromkeys(("flakyFailure", "flakyError", "rerunFailure", "rerunError"), "failed"),
    **dict.fromkeys(("skipped", "notrun", "disabled", "suppressed"), "skipped"),
}
# XML allows no control characters, but reporters copy them from the tests' output. pytest spells ESC `#x1B`.
_CONTROLS = re.compile(
    rb"(?:\x1b|&#27;|&#x0*1[bB];|#x1B)\[[0-9;]{0,20}[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]"
    rb"|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)


def pytest_junit(content: bytes) -> Run:
    """pytest's own report, with node ids for names."""
    cases, errors, ended = [], 0, True
    for names, result in parse_junit(content):
        if not names[-1]:  # `pytest.exit` ended the run inside this test.
            ended = False
        elif len(names) > 1:
            group = names[0].removesuffix(f".{names[1]}")
            plain = names[1].partition("[")[0]
            aliases = (_node_id(group, names[1]), *names, f"{group}.{plain}", plain)
            cases.append(Case(tuple(dict.fromkeys(aliases)), result))
        elif result == "failed":  # A file that could not be collected.
            errors += 1
        else:
            cases.append(Case(names, result))
    return replace(Run.of("pytest", cases, errors), ended=ended)


def _node_id(group: str, name: str) -> str:
    """Rebuild a node id. The report does not say where the module ends, so capitalised parts are classes."""
    parts, classes = group.split("."), [name]
    while len(parts) > 1 and parts[-1][:1].isupper():
        classes.insert(0, parts.pop())
    return "::".join(["/".join(parts) + ".py", *classes])


def parse_junit(content: bytes) -> Iterator[Case]:
    if b"\0" not in content[:4]:  # In UTF-16, such bytes are parts of ordinary characters.
        content = _CONTROLS.sub(b"", content)
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    for start in range(0, len(content) + 1, _CHUNK):
        try:
            parser.Parse(content[start : start + _CHUNK], start + _CHUNK > len(content))
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise Unreadable(f"$BONSAI_JUNIT is not well-formed XML ({error})") from None
        yield from reader.cases
        reader.cases.clear()


def junit_content(path: Path) -> bytes:
    try:
        with open(path, "rb", opener=_open_plainly) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unreadable("$BONSAI_JUNIT is not a regular file")
            content = file.read(MAX_RESULT_BYTES + 1)
    except FileNotFoundError:
        raise Unreadable("the command wrote no results to $BONSAI_JUNIT") from None
    except OSError:
        raise Unreadable("$BONSAI_JUNIT is not a readable, regular file") from None
    if len(content) > MAX_RESULT_BYTES:
        raise Unreadable(f"$BONSAI_JUNIT is over the limit of {MAX_RESULT_BYTES >> 20} MiB")
    return content


def _open_plainly(path: str, flags: int) -> int:
    """Open without following a link to a file that the agent prepared, or waiting on a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _refuse_doctype(*_: object) -> None:
    raise Unreadable("$BONSAI_JUNIT has a DOCTYPE, whose entities could expand without bound")


class _Reader:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._depth = 0
        self._open: list[Case] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Unreadable(f"$BONSAI_JUNIT is nested more than {MAX_DEPTH} deep")
        if tag == "testcase":
            # GoogleTest and CTest give the verdict in attributes.
            stated = _VERDICTS.get(attributes.get("status", "")) or _VERDICTS.get(
                attributes.get("result", "")
            )
            self._open.append(
                case(attributes.get("classname", ""), attributes.get("name", ""), stated or "passed")
            )
        elif self._open and tag in _VERDICTS:
            self._open[-1] = self._open[-1]._replace(result=_VERDICTS[tag])

    def end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "testcase":
            self.cases.append(self._open.pop())
