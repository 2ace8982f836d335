"""The declarations and wording that a fix adds and its tests use. An agent could not guess them."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from bonsai_eval.mine.fixes import Edit, Fix
from bonsai_eval.prove.languages import GO, NODE, PYTHON, RUST, language_of


class Declaration(NamedTuple):
    name: str  # By which a test refers to it.
    text: str  # Without a body or a value.
    owner: str = ""  # The heading of its class, struct or the like.


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w*", text))


def added_lines(edit: Edit) -> list[str]:
    """The new lines of code, less their indents. Comments are left out."""
    old, language = {line.strip() for line in edit.before.splitlines()}, language_of(edit.path)
    comments = ("/*", "* ", language.comment) if language else ()
    lines = (line.strip() for line in edit.after.splitlines())
    return [line for line in lines if line and line not in old and not line.startswith(comments)]


def needed_signatures(fix: Fix, prompt: str) -> dict[str, list[str]]:
    """By file, the lines to list: those with a name or parameter that the prompt does not give."""
    tests = "\n".join(line for edit in fix.tests for line in added_lines(edit))
    used, given = words(tests), words(prompt)
    found: dict[str, list[str]] = {}
    for edit in fix.source:
        old = list(declarations(edit.path, edit.before))
        module = posixpath.splitext(
            posixpath.basename(re.sub(r"/(__init__|mod|index)\.\w+$", "", edit.path))
        )[0]
        is_new_module = (
            edit.path not in fix.before.blobs and module in used and language_of(edit.path) is not GO
        )
        lines = []
        for new in dict.fromkeys(declarations(edit.path, edit.after)):
            if new.name not in used or new in old:
                continue
            known = [each.text for each in old if (each.name, each.owner) == (new.name, new.owner)]
            if language_of(edit.path) in (GO, RUST):  # A test compiles only against the very same types.
                is_needed = bool(known) or not _parameters(new.text) <= given
            else:
                is_needed = not _parameters(new.text) - words(" ".join(known)) <= given
            if is_needed or (is_new_module and module not in given):
                lines += [new.owner, f"    {new.text}"] if new.owner else [new.text]
        lines += (f"the option `{name}`" for name in _options(edit, tests) if name not in given)
        if lines or (is_new_module and module not in given) or _is_new_home_of_tests(fix, edit.path, prompt):
            found[edit.path] = list(dict.fromkeys(lines))
    return found


_MAX_TEXTS = 20  # More would be a table of data.
_STRING = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\\n]){0,500})\1""")
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%(?:\(\w+\))?[-+#.\d]*[a-z]|\\[nt]|\.[*+]")


def expected_texts(fix: Fix, prompt: str) -> list[str]:
    """New wording, such as an error's, that is in a string of the fix and in one of its tests."""
    written, expected = _phrases(fix.source), _phrases(fix.tests)
    in_source, in_tests = "\n".join(written), "\n".join(expected)
    shared = [each for each in written if each in in_tests] + [each for each in expected if each in in_source]
    known = "\n".join([prompt, *(edit.before for edit in fix.source)])
    new = list(dict.fromkeys(each for each in shared if each not in known))[:_MAX_TEXTS]
    return [each for each in new if not any(each != other and each in other for other in new)]


def _phrases(edits: list[Edit]) -> list[str]:
    """The fixed parts, of two words or more, of the strings in the added lines."""
    lines = (line for edit in edits for line in added_lines(edit))
    strings = (found[2] for line in lines for found in _STRING.finditer(line))
    parts = (part.replace("\\", "").strip("^$ ") for each in strings for part in _PLACEHOLDER.split(each))
    return list(dict.fromkeys(part for part in parts if re.search(r"[^\W\d]{2}\S* \S*[^\W\d]{2}", part)))


def _is_new_home_of_tests(fix: Fix, path: str, prompt: str) -> bool:
    return path in fix.inline_paths and path not in fix.before.blobs and path not in prompt


_KEYWORDS = words("async class const def export fn func function let mut pub self cls static var")


def _parameters(signature: str) -> set[str]:
    """The words that a caller must know. Python's annotations and defaults are not among them."""
    if signature.startswith(("def ", "async def ")):
        return set(re.findall(r"(?:def |[(,] ?\**)(\w+)(?=[(:=,)])", signature)) - _KEYWORDS - {"__init__"}
    return words(signature) - _KEYWORDS


def _options(edit: Edit, tests: str) -> list[str]:
    """New keys that the tests write and the fix reads, which nothing declares."""
    code = "\n".join(added_lines(edit))
    read = re.findall(r"""(?:\[|\.(?:get|pop)\()["'](\w+)["']""", code)
    if language_of(edit.path) is NODE:
        read += re.findall(r"\.(\w+)\b(?!\()", code)
    written = re.findall(r"""(\w+)["']? ?[:=](?!=)""", tests)
    return sorted(set(read) & set(written) - words(edit.before))


def declarations(path: str, text: str) -> Iterator[Declaration]:
    language = language_of(path)
    if language is PYTHON:
        try:
            with warnings.catch_warnings(action="ignore"):
                return _python(ast.parse(text).body)
        except (SyntaxError, ValueError, RecursionError):
            return iter(())
    return _braced(text, *_PATTERNS[language.name]) if language and language.name in _PATTERNS else iter(())


def _python(body: list[ast.stmt], owner: ast.ClassDef | None = None) -> Iterator[Declaration]:
    heading = _class_heading(owner) if owner else ""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            kind = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
            result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
            marks = [f"  # a {name}" for each in node.decorator_list if (name := ast.unparse(each)) in _MARKS]
            text = f"{kind} {node.name}({ast.unparse(node.args)}){result}{''.join(marks)}"
            yield Declaration(owner.name if owner and node.name == "__init__" else node.name, text, heading)
            for inner in ast.walk(node) if owner else ():
                if isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                    yield Declaration(inner.attr, ast.unparse(inner), heading)
        elif isinstance(node, ast.ClassDef):
            yield Declaration(node.name, _class_heading(node), heading)
            yield from _python(node.body, node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name):
                    yield Declaration(target.id, target.id, heading)
        elif isinstance(node, ast.If | ast.Try):
            yield from _python([*node.body, *node.orelse], owner)


_MARKS = ("property", "classmethod", "staticmethod")


def _class_heading(node: ast.ClassDef) -> str:
    bases = ", ".join(map(ast.unparse, node.bases))
    return f"class {node.name}({bases})" if bases else f"class {node.name}"


_CALLABLE = r"(?:[^{};()]|\((?:[^()]|\([^()]*\))*\)|\{\}){0,600}?(?=\s*(?:\{(?!\}[^\n])|;|$))"
_ARGUMENTS = r"(?:<[^\n(]*>)?\((?:[^()]|\([^()]*\))*\)(?::[^{=;\n]+)?"
_PUB = r"(?:pub(?:\([\w ]+\))? )?"
# For each language: a line that opens a group of members, a declaration of its own, and a member.
# The one group that matches is the name.
_PATTERNS = {
    "Go": (
        r"type \w+.* (?:struct|interface) \{$|(?:const|var) \($",
        rf"func (?:\([^)]*\) )?(\w+){_CALLABLE}|type (\w+)[^{{\n]*|(?:const|var) (\w+)[^=\n]*",
        r"(\w+)[^=`/\n]*",
    ),
    "Rust": (
        rf"(?:{_PUB}(?:struct|enum|trait|mod)|impl)\b.*\{{$",
        rf"{_PUB}(?:(?:const|async|unsafe) )*fn (\w+){_CALLABLE}"
        rf"|{_PUB}(?:struct|enum|trait|type|const|static|mod) (\w+)[^{{=;\n]*|macro_rules! (\w+)"
        r"|impl\b[^{\n]* for (\w+)[^{\n]*",
        rf"{_PUB}(?:(?:const|async|unsafe) )*fn (\w+){_CALLABLE}|{_PUB}(?:const|type) (\w+)[^=;\n]*"
        rf"|{_PUB}(\w+)(?:: [^\n]*?(?=,?$)|\(.*\)| \{{.*\}}|(?=,| =| \{{|$))",
    ),
    "Node": (
        r"(?:export )?(?:default )?(?:abstract )?(?:class|interface|enum)\b.*\{$|module\.exports = \{$",
        rf"(?:export )?(?:default )?(?:async )?function\*? (\w+) ?{_ARGUMENTS}"
        r"|(?:export )?(?:default )?(?:class|interface|enum|type) (\w+)[^{=\n]*"
        rf"|(?:(?:export )?(?:const|let|var) |(?:\w+\.)+)(\w+)"
        rf"(?: = (?:async )?(?:function ?\w* ?)?{_ARGUMENTS}(?= *(?:=>|\{{))|(?= =|:))",
        rf"(?:(?:static|async|get|set|public|readonly) )*(\w+)(?:{_ARGUMENTS}|(?=\??:| =|,|$))",
    ),
}


def _braced(text: str, opening: str, declaration: str, member: str) -> Iterator[Declaration]:
    """Declarations, found by their indent as a formatter leaves it. Bodies are indented further."""
    opens, outer, inner = (re.compile(pattern, re.MULTILINE) for pattern in (opening, declaration, member))
    owner, depth = "", ""
    for line in re.finditer(r"(?m)^([ \t]*)(\S.*)", text):
        indent, found = line[1], None
        if not indent:
            owner, depth = line[2].removesuffix(" {") if opens.match(line[2]) else "", ""
            found = outer.match(text, line.start(2))
        elif owner and indent == (depth := depth or indent):
            found = inner.match(text, line.start(2))
        if found and found.lastindex:
            name = found[found.lastindex]
            if name == "constructor" and (of := re.search(r"class (\w+)", owner)):
                name = of[1]
            yield Declaration(name, " ".join(found[0].split()), owner if indent else "")
