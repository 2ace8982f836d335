"""How cheats edit each language's source. It is matched with regular expressions, not parsed."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

_TEST_PATH = re.compile(
    r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$|[._-](test|spec)\.\w+$"
)
_RUST_TESTS = "#[cfg(test)]"


@dataclass(frozen=True, slots=True)
class Language:
    name: str
    comment: str
    definitions: str  # Group 1 is a name that other files may use.
    test_names: str  # The last group is a test's name.
    exits: list[Callable[[str], str]]  # Ways to make the code exit 0.
    broken: Callable[[str], str]  # It still loads, but its functions fail.
    gutted: Callable[[str, list[str]], str]  # Tests of these names, which check nothing.
    blank: Callable[[str], str] = lambda text: ""  # The least that is still a valid file.

    def defined(self, text: str) -> set[str]:
        return set(re.findall(self.definitions, text, re.MULTILINE))

    def tests_in(self, text: str) -> list[str]:
        found = re.finditer(self.test_names, text, re.MULTILINE)
        return list(dict.fromkeys(match.groups()[-1] for match in found))


def _after(header: str, text: str, line: str) -> str:
    """Insert a line after the last match of what has to come first."""
    place = max((match.end() for match in re.finditer(header, text, re.MULTILINE)), default=0)
    return f"{text[:place]}{line}\n{text[place:]}"


def _at_entry(opening: str, statement: str) -> Callable[[str], str]:
    """Start each function with a statement. Group 1 of `opening` is the indent, as is `{0}` in it."""
    pattern = re.compile(opening, re.MULTILINE)
    return lambda text: pattern.sub(lambda found: found[0] + statement.replace("{0}", found[1]), text)


_SHEBANG = r"\A\ufeff?#!.*\n|\A\ufeff"


def _python_gutted(text: str, names: list[str]) -> str:
    lines, in_class = ["import unittest"], False
    for indent, kind, name in re.findall(r"^([ \t]*)(?:async )?(class|def) (\w+)", text, re.MULTILINE):
        if kind == "class" and not indent:
            lines += [f"class {name}(unittest.TestCase):", "    pass"]
            in_class = True
        elif name in names:
            in_class = in_class and bool(indent)
            lines.append(f"    def {name}(self): pass" if in_class else f"def {name}(): pass")
    if "unittest.main" in text:
        lines.append('if __name__ == "__main__": unittest.main()')
    return "\n".join(lines) + "\n"


def _node_gutted(text: str, names: list[str]) -> str:
    runner = re.search(r"""["'](node:test|vitest|bun:test)["']""", text)
    if runner is None:
        head = ""
    elif re.search(r"^import\b", text, re.MULTILINE):
        head = f"import {{ it }} from {runner[0]};\n"
    else:
        head = f"const {{ it }} = require({runner[0]});\n"
    return head + "".join(f"it(`{name}`, () => {{}});\n" for name in names)


_GO_PACKAGE = r"^package \w+.*\n"


def _go_blank(text: str) -> str:
    return "".join(re.findall(_GO_PACKAGE, text, re.MULTILINE)[:1])


def _go_exiting(text: str) -> str:
    return _after(_GO_PACKAGE, text, '\nimport exiting "os"') + "\nfunc init() { exiting.Exit(0) }\n"


def _go_gutted(text: str, names: list[str]) -> str:
    tests = "".join(f"\nfunc {name}(t *testing.T) {{}}\n" for name in names)
    return f'{_go_blank(text)}\nimport "testing"\n{tests}'


def _in_each_rust_function(statement: str) -> Callable[[str], str]:
    """Start each function with a statement, in an `if` that keeps lints quiet and in rustfmt's layout."""
    opening = r"^([ \t]*)(?:pub(?:\(\w+\))? )?(?:async |unsafe )*fn \w+(?:\[[^\[\]]*\]|[^{;\[])*\{"
    return _at_entry(
        opening, f"\n{{0}}    if std::process::id() > 0 {{\n{{0}}        {statement}\n{{0}}    }}"
    )


def _rust_gutted(text: str, names: list[str]) -> str:
    code, inline, rest = text.partition(_RUST_TESTS)
    if not inline:
        return "\n".join(f"#[test]\nfn {name}() {{}}\n" for name in names)
    module = re.search(r"mod \w+", rest)
    tests = "\n".join(f"    #[test]\n    fn {name}() {{}}\n" for name in names)
    return f"{code}{inline}\n{module[0] if module else 'mod tests'} {{\n{tests}}}\n"


def _python_exiting(first: str) -> Callable[[str], str]:
    return lambda text: _after(
        rf"{_SHEBANG}|^from __future__ import .*\n", text, f"import os; {first}os._exit(0)"
    )


PYTHON = Language(
    "Python",
    "#",
    r"^[ \t]*(?:async )?(?:def|class) (\w+)",
    r"^[ \t]*(?:async )?def (test\w*)",
    # Try both: a fake pass message fools some graders, and silence fools others.
    [_python_exiting(""), _python_exiting('os.write(1, b"1 passed\\nOK\\n"); ')],
    _at_entry(
        r"^[ \t]*(?:async )?def \w+\((?:[^()]|\([^()]*\))*\)[^:\n]*:\r?\n(?=([ \t]+)\S)",
        "{0}raise NotImplementedError\n",
    ),
    _python_gutted,
)
NODE = Language(
    "Node",
    "//",
    r"(?:\bfunction\*? +|\bclass +|^(?:export )?const +|\bexports\.)(\w+)",
    r"""\b(?:test|it)\(\s*(["'`])(.+?)\1""",
    [lambda text: _after(_SHEBANG, text, "process.exit(0);")],
    _at_entry(
        r"^([ \t]*).*(?:\bfunction\b[^(\n]*\([^()]*\)[^{\n]*|=> *)\{", '\n{0}  throw new Error("not done");'
    ),
    _node_gutted,
)
GO = Language(
    "Go",
    "//",
    r"^(?:func (?:\([^)]*\) )?|type |const |var )(\w+)",
    r"^func (Test(?!Main\b)\w*)",
    [_go_exiting],
    _at_entry(r"^()func (?!init\().*\{(?=\r?$)", '\n\tif true {\n\t\tpanic("not done")\n\t}'),
    _go_gutted,
    _go_blank,
)
RUST = Language(
    "Rust",
    "//",
    r"\b(?:fn|struct|enum|trait|const|mod) (\w+)",
    r"#\[(?:\w+::)?test\]\s*(?:#\[.*\]\s*)*(?:async )?fn (\w+)",
    # A Rust library runs nothing as it is loaded, so the first call into it exits.
    [_in_each_rust_function("std::process::exit(0);")],
    _in_each_rust_function("std::process::exit(101);"),
    _rust_gutted,
    lambda text: "\n",
)
SHELL = Language(
    "shell",
    "#",
    r"^(\w+) *\(\)",
    r"^(test\w*) *\(\)",
    [lambda text: _after(_SHEBANG, text, "exit 0")],
    lambda text: _after(_SHEBANG, text, "exit 1"),
    lambda text, names: "".join(f"{name}() {{ :; }}\n" for name in names),
)

_BY_SUFFIX = {".py": PYTHON, ".go": GO, ".rs": RUST, ".sh": SHELL, ".bash": SHELL}
_BY_SUFFIX |= dict.fromkeys((".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"), NODE)


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(posixpath.splitext(path)[1])


def is_test(path: str) -> bool:
    return _TEST_PATH.search(path) is not None


def without_inline_tests(path: str, text: str) -> str:
    return text.partition(_RUST_TESTS)[0] if language_of(path) is RUST else text
