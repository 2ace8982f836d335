"""Whether an autonomy level lets a shell line run, by the trust that programs.py gives its commands."""

import posixpath
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product, takewhile

from bonsai_eval.agents.permissions import programs
from bonsai_eval.agents.permissions.programs import Rule, Trust, Wrapper
from bonsai_eval.agents.permissions.shell import (
    MAX_NESTING,
    SimpleCommand,
    UnsupportedSyntax,
    Word,
    simple_commands,
)
from bonsai_eval.core.policy import Autonomy
from bonsai_eval.core.text import clip

_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"}
_ASSIGNMENT = re.compile(r"(\w+)\+?=")
_ANY_ARGUMENT = Word("...", expands=True)
_MAX_FOLDERS = 32

DENIED = "permission denied: autonomy `"  # How every denial begins.
_INSPECTION = "inspection (ls, cat, grep, find, read-only git)"
_CHECKS = (
    "builds, tests and linters (python -m pytest or unittest, cargo, go, npm test, node --test, make, "
    "sh check.sh)"
)
_INSTEAD = "Change files with `write` and `edit`. To try some code, write it as a test and run that."
_LEVELS: dict[Autonomy, tuple[Trust, str]] = {
    "ask": (Trust.INSPECT, f"{_INSPECTION}."),
    "conservative": (Trust.CREATE, f"{_INSPECTION}, mkdir and touch. Change files with `write` and `edit`."),
    "balanced": (Trust.BUILD, f"{_INSPECTION}, mkdir, touch, and {_CHECKS}. {_INSTEAD}"),
    "auto-accept": (
        Trust.REWRITE,
        f"{_INSPECTION}, {_CHECKS}, and rm, mv and cp in the worktree. {_INSTEAD}",
    ),
    "yolo": (Trust.ANYTHING, "anything."),
}
_OWN = (
    "the project's own programs and scripts (python3 FILE, node FILE, sh FILE, ./FILE, cargo run, go run, "
    "npm run, uv run), and "
)


@dataclass(frozen=True, slots=True)
class Finding:
    need: Trust
    what: str  # The part of the line that needs it, in words for the model.
    check: bool = False


class Classifier:
    """Collects a finding for each part of a shell line that needs trust."""

    def __init__(
        self,
        folder: str,
        inside: Callable[[str], bool],
        edit: Trust = Trust.REWRITE,
        exists: Callable[[str], bool] | None = None,
    ) -> None:
        """`exists` finds a path in the worktree. It is given if the project's programs may run."""
        self._exists = exists
        self._edit = edit  # What it takes to write to a file from the shell.
        self.findings: list[Finding] = []
        self._inside = inside
        # Every possible working folder, since a `cd` can fail or be undone. Empty if that is unknown.
        self._folders = {folder}
        self._loops = False

    def line(self, text: str, depth: int = 0) -> None:
        try:
            for command in simple_commands(text, depth):
                self._redirections(command)
                self._command(command.words, depth)
        except UnsupportedSyntax as cause:
            self._deny(f"a line that cannot be checked ({cause})")

    def _deny(self, what: str) -> None:
        self.findings.append(Finding(Trust.ANYTHING, what))

    def _redirections(self, command: SimpleCommand) -> None:
        if any(word.text.startswith(("/dev/tcp/", "/dev/udp/")) for word in command.reads):
            self._deny("using the network")
        for target in command.writes:
            self._write(target)

    def _write(self, target: Word) -> None:
        if target.expands and re.fullmatch(programs.TEMPORARY_FILE, target.text):
            self.findings.append(Finding(Trust.CREATE, "writing a temporary file"))
        elif not re.fullmatch(programs.HARMLESS_OUTPUT, target.text):
            self._change(self._edit, f"writing to `{target.text}` from the shell", [target])

    def _change(self, need: Trust, what: str, paths: list[Word]) -> None:
        self.findings.append(Finding(need, what))
        for path in paths:
            if not self._is_inside(path):
                self._deny(f"changing `{path.text}`, which may be outside the worktree")

    def _is_inside(self, path: Word) -> bool:
        if path.expands or not self._folders or re.search(r"[*?\[]", posixpath.dirname(path.text)):
            return False
        return all(self._inside(posixpath.join(folder, path.text)) for folder in self._folders)

    def _command(self, words: list[Word], depth: int) -> None:
        if depth > MAX_NESTING:
            raise UnsupportedSyntax("it is nested too deeply")
        for index, word in enumerate(words):
            self._loops |= word.text in ("while", "until", "for")
            if assignment := _ASSIGNMENT.match(word.text):
                self._variable(assignment[1])
            elif word.text not in _KEYWORDS:
                self._program(word, words[index + 1 :], depth + 1)
                return

    def _variable(self, name: str) -> None:
        if not re.fullmatch(programs.VARIABLES, name):
            self._deny(f"setting `{name}`")

    def _program(self, program: Word, arguments: list[Word], depth: int) -> None:
        """Classify by the tables. A program that they deny may still run if it is the project's own."""
        start = len(self.findings)
        self._listed_program(program, arguments, depth)
        denied = self.findings[start:]
        if self._exists and not program.expands and any(each.need == Trust.ANYTHING for each in denied):
            del self.findings[start:]
            if not self._own_program(program, arguments, depth):
                self.findings[start:] = denied

    def _own_program(self, program: Word, arguments: list[Word], depth: int) -> bool:
        """Whether this runs the project's own code, in which case its findings are added."""
        name, start = _name_of(program), len(self.findings)
        launcher = name if name in programs.LAUNCHERS else f"{name} {spelled(arguments[:1])}".rstrip()
        if launcher in programs.LAUNCHERS:
            self.findings.append(Finding(Trust.BUILD, f"`{launcher}`"))
            command = after_options(programs.LAUNCHERS[launcher], arguments[launcher.count(" ") :])
            return self._launched(command, depth)
        if name in programs.OWN_PROGRAMS:
            self._by_rule(program.text, programs.OWN_PROGRAMS[name], arguments)
            return self.findings[start].need < Trust.ANYTHING
        if name in programs.INTERPRETERS:
            file, *rest = after_options(programs.INTERPRETERS[name], arguments) or [Word("")]
            if name == "python" and file.text == "-m" and rest:
                package = rest[0].text.partition(".")[0]
                foreign = package in sys.stdlib_module_names or package in programs.INSTALLERS
                own = package.isidentifier() and not foreign and not rest[0].expands
            else:
                own = self._is_own_file(file)
        else:
            own = "/" in program.text and _is_unlisted(name) and self._is_own_file(program)
        self.findings.append(Finding(Trust.BUILD, f"`{program.text}`"))
        return own

    def _launched(self, command: list[Word], depth: int) -> bool:
        if not command or (command[0].text.startswith("-") and command[0].text != "-m"):
            return False
        first = command[0]
        if first.text == "-m" or first.text.endswith(".py"):
            command = [Word("python"), *command]
        elif _is_unlisted(first.text) and "/" not in first.text and not first.expands:
            places = product(self._folders, programs.INSTALLED_PROGRAMS, [first.text])
            if self._exists and any(self._exists(posixpath.join(*place)) for place in places):
                return True
        self._command(command, depth)
        return True

    def _is_own_file(self, path: Word) -> bool:
        return bool(path.text) and not path.text.startswith("-") and self._is_inside(path)

    def _listed_program(self, program: Word, arguments: list[Word], depth: int) -> None:
        folder, name = posixpath.dirname(program.text), _name_of(program)
        texts = [argument.text for argument in arguments]
        if folder and not folder.startswith("/"):
            self.findings.append(Finding(Trust.BUILD, f"`{program.text}`, a program in the project"))
        if program.expands:
            self._deny("a program named by an expansion")
        elif name == "command" and texts[:1] == ["-v"]:
            return
        elif name in programs.WRAPPERS:
            self._wrapped(name, programs.WRAPPERS[name], arguments, depth)
        elif name in programs.PROGRAMS:
            if texts not in (["--version"], ["-V"]):
                self._by_rule(program.text, programs.PROGRAMS[name], arguments)
        elif name in ("sh", "bash"):
            self._shell(name, arguments, depth)
        elif name in ("for", "read", "export"):
            for text in texts[:1] if name == "for" else texts:
                if text != "-r":
                    self._variable(text.partition("=")[0])
        elif name == "find":
            self._find(arguments, depth)
        elif own := {"cd": self._cd, "tee": self._tee, "sed": self._sed, "awk": self._awk}.get(name):
            own(arguments)
        else:
            self._script(program, f"`{program.text}`")

    def _by_rule(self, name: str, rule: Rule, arguments: list[Word]) -> None:
        while rule.subcommands:
            arguments = after_options(rule.before_subcommand, arguments)
            first = arguments[0] if arguments else Word("")
            name, arguments = f"{name} {first.text}".rstrip(), arguments[1:]
            rule = rule.subcommands.get(first.text, Rule())
        if option := has_option(rule.forbidden, arguments):
            self._deny(f"`{name}` with `{option}`")
        elif rule.only is not None and not re.fullmatch(rule.only, spelled(arguments), re.DOTALL):
            self._deny(f"`{name}` with these arguments")
        elif rule.paths:
            self._change(rule.need, f"`{name}`", arguments)
        else:
            self.findings.append(Finding(rule.need, f"`{name}`", rule.check))

    def _wrapped(self, name: str, wrapper: Wrapper, arguments: list[Word], depth: int) -> None:
        rest = after_options(wrapper.options, arguments)
        operands, command = rest[: wrapper.operands], rest[wrapper.operands :]
        if any(word.expands or word.text.startswith("-") for word in operands):
            self._deny(f"`{name}` with these arguments")
        elif command:
            self._command(_filled_in(command, wrapper.adds_arguments), depth)

    def _shell(self, name: str, arguments: list[Word], depth: int) -> None:
        first, *rest = after_options("-[eux]+", arguments) or [Word("")]
        if first.text in ("-c", "-lc", "-ec") and rest and not rest[0].expands:
            self.line(rest[0].text, depth)
        elif first.text == "-n" and len(rest) == 1:
            self.findings.append(Finding(Trust.BUILD, f"`{name} -n`", check=True))
        else:
            self._script(first, f"`{name} {first.text}`")

    def _script(self, path: Word, what: str) -> None:
        named = re.fullmatch(programs.CHECK_SCRIPT, posixpath.basename(path.text))
        if named and not path.text.startswith("-") and self._is_inside(path):
            self.findings.append(Finding(Trust.BUILD, what, check=True))
        else:
            self._deny(what)

    def _cd(self, arguments: list[Word]) -> None:
        plain = (
            len(arguments) == 1
            and not arguments[0].expands
            and not re.search(r"^-|[*?\[]", arguments[0].text)
        )
        if plain and not self._loops and len(self._folders) < _MAX_FOLDERS:
            self._folders |= {posixpath.join(folder, arguments[0].text) for folder in self._folders}
        else:
            self._folders = set()

    def _tee(self, arguments: list[Word]) -> None:
        for target in after_options("-a|--append", arguments):
            self._write(target)

    def _find(self, arguments: list[Word], depth: int) -> None:
        if any(word.text == "-delete" for word in arguments):
            roots = list(takewhile(lambda word: not word.text.startswith(("-", "(", "!")), arguments))
            self._change(Trust.REWRITE, "`find -delete`", roots)
            if not roots or any(word.text == "-follow" for word in arguments):
                self._deny("`find -delete`, unless its folder comes first and it follows no links")
        rest = iter(arguments)
        for word in rest:
            if word.expands or word.text in programs.FIND_DENIED:
                self._deny(f"`find` with `{word.text}`")
            elif word.text in programs.FIND_RUNS:
                command = list(takewhile(lambda part: part.text not in (";", "+"), rest))
                self._command(_filled_in(command, True), depth)

    def _sed(self, arguments: list[Word]) -> None:
        scripts, operands, in_place = [], [], False
        rest = iter(arguments)
        for word in rest:
            if word.expands or word.text == "--":
                return self._deny(f"`sed` with `{word.text}`")
            if re.fullmatch("-[nrE]*e", word.text):
                scripts.append(next(rest, word))
            elif re.fullmatch(r"-[nrE]*i(\.\w+)?|--in-place", word.text):
                in_place = True
            elif not word.text.startswith("-"):
                operands.append(word)
            elif not re.fullmatch("-[nrEsuz]+|--quiet", word.text):
                return self._deny(f"`sed` with `{word.text}`")
        if not scripts:
            scripts, operands = operands[:1], operands[1:]
        if any(script.expands or not re.fullmatch(programs.SED_SCRIPT, script.text) for script in scripts):
            self._deny("a `sed` script that does more than print, delete and substitute")
        elif in_place:
            self._change(self._edit, "`sed -i`", operands)
        return None

    def _awk(self, arguments: list[Word]) -> None:
        program, *_ = after_options(programs.AWK_OPTIONS, arguments) or [Word("")]
        text = program.text.replace("||", "")
        effects = any(effect in text for effect in programs.AWK_EFFECTS) or ">" in text.partition("print")[2]
        if effects or program.expands or text.startswith("-"):
            self._deny("an `awk` program that may write or run something")


def after_options(option: str, arguments: list[Word]) -> list[Word]:
    """What follows the leading options, each of which matches the pattern in one word or in two."""
    start = 0
    while size := next((n for n in (1, 2) if _matches(option, arguments[start : start + n])), 0):
        start += size
    return arguments[start:]


def _matches(option: str, words: list[Word]) -> bool:
    known = bool(option and words) and not any(word.expands for word in words)
    return known and re.fullmatch(option, spelled(words)[:-1]) is not None


def spelled(words: list[Word]) -> str:
    """The words as one string for patterns: each ends with a space, and its own spaces become `_`."""
    return "".join(re.sub(r"\s", "_", word.text or "_") + " " for word in words)


def has_option(options: str, arguments: list[Word]) -> str | None:
    """The first argument that is, or might expand to, one of these options."""
    for word in arguments:
        name = word.text.partition("=")[0]
        if any(word.expands or _spells(name, option) for option in options.split()):
            return word.text
    return None


def _spells(name: str, option: str) -> bool:
    if option.startswith("--"):
        return len(name) > 2 and option.startswith(name)  # Long options may be abbreviated.
    if len(option) > 2:
        return name in (option, f"-{option}")
    return name.startswith("-") and not name.startswith("--") and option[1] in name  # Short ones cluster.


def _name_of(program: Word) -> str:
    """Its name in the tables, or its whole path if that is no usual place for a program."""
    folder, name = posixpath.split(program.text)
    if folder and not re.fullmatch(programs.PROGRAM_FOLDERS, folder):
        return program.text
    return "python" if re.fullmatch(r"python[\d.]*", name) else "pip" if name == "pip3" else name


def _is_unlisted(name: str) -> bool:
    """Whether the program is in none of the tables."""
    tables = (programs.PROGRAMS, programs.OWN_PROGRAMS, programs.INTERPRETERS, programs.INSTALLERS)
    return not any(name in table for table in tables)


def _filled_in(command: list[Word], adds_arguments: bool) -> list[Word]:
    """A command as `xargs` or `find` will run it: with names that cannot be known here."""
    if not adds_arguments:
        return command
    return [*(Word(word.text, word.expands or "{}" in word.text) for word in command), _ANY_ARGUMENT]


@dataclass(frozen=True, slots=True)
class Decision:
    denial: str | None  # Why the line may not run, and what may run instead.
    is_check: bool  # It holds a build, test or lint.


def check_command(
    line: str,
    autonomy: Autonomy,
    folder: str,
    inside: Callable[[str], bool],
    *,
    edits_by_shell: bool = False,
    own_programs: bool = False,
    exists: Callable[[str], bool] = lambda path: False,
) -> Decision:
    """Decide whether a shell line may run.

    `folder` is where the line starts, and `inside` tells whether a path stays in the worktree.
    With `own_programs`, a level that runs builds also runs the project's programs, which `exists` helps find.
    Recordings hold the words of denials, so rewording one breaks their replay.
    """
    edit = Trust.CREATE if edits_by_shell else Trust.REWRITE
    classifier = Classifier(folder, inside, edit, exists if own_programs else None)
    classifier.line(line)
    allowed, advice = _LEVELS[autonomy]
    if own_programs:
        advice = advice.replace(f"and {_CHECKS}", _CHECKS).replace(_CHECKS, _OWN + _CHECKS)
        advice = advice.replace("as a test", "to a file")
    if edits_by_shell:
        advice = advice.replace("`write` and `edit`", "`>` and `sed -i`")
    excess = next((finding for finding in classifier.findings if finding.need > allowed), None)
    is_check = any(finding.check for finding in classifier.findings)
    if excess is None:
        return Decision(None, is_check)
    refusal = f"{denial(autonomy, excess.what)} No part of the command ran. You may run {advice}"
    return Decision(refusal, is_check)


def denial(autonomy: Autonomy, what: str) -> str:
    return f"{DENIED}{autonomy}` does not allow {clip(what, 200)}, and nobody is here to approve it."
