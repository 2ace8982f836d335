"""Reading a Dockerfile far enough to tell whether its task can do without the image."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bonsai_eval.core.errors import InputError, Problem
from bonsai_eval.core.text import printable
from bonsai_eval.documents.load import read_text

# Base images for which the host's own toolchains can stand in.
_STOCK = re.compile(
    r"(docker\.io/)?(library/)?(alpine|bash|buildpack-deps|busybox|debian|golang|node|python|rust|ubuntu)"
    r"([:@]\S+)?"
)
_NO_EFFECT = ("ARG", "CMD", "EXPOSE", "LABEL", "MAINTAINER")  # Harbor replaces an image's command.
_BACKTICK_ESCAPES = re.compile(r"(?i)(#[ \t]*(syntax|check)[ \t]*=.*\n)*#[ \t]*escape[ \t]*=[ \t]*`")
# As BuildKit splits a line: at spaces, but not those in quotes or after `<<`.
_WORD = re.compile(r"""(?:<<-?[ \t]*|\\.|"(?:[^"\\]|\\.)*+"|'[^']*'|\S)+""")
_HEREDOC = re.compile(r"\d*<<(-?)\s*([^<]+)")
_IGNORE_FILES = (".dockerignore", "Dockerfile.dockerignore", ".containerignore")

_Step = tuple[str, str]  # An instruction, and its arguments.


@dataclass
class Recipe:
    """What a Dockerfile sets up, as far as that can be done without building it."""

    workdir: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    copies: dict[str, Path] = field(default_factory=dict)  # Files and folders, by their absolute path inside.
    folders: set[str] = field(default_factory=set)  # All that WORKDIR and COPY make.
    needs_image: str | None = None  # Why a real build is needed. The fields above are then incomplete.
    unsupported: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # What COPY names, and the build context lacks.
    bases: list[str] = field(default_factory=list)  # The images that any stage starts or copies from.


def read_dockerfile(file: Path) -> Recipe:
    steps, bases = _final_stage(list(_steps(read_text(file))))
    recipe, last = Recipe(bases=bases), dict(steps)
    if "FROM" not in last:
        raise InputError([Problem(printable(str(file)), None, "", "has no FROM line", "name its base image")])
    if re.sub(r"\s", "", last.get("ENTRYPOINT", "[]")) not in ("[]", '[""]'):
        recipe.needs_image = "its Dockerfile has an ENTRYPOINT"
    if not is_root(last.get("USER", "root")):
        recipe.unsupported.append("a user other than root")
    for verb, rest in steps:
        with suppress(ValueError):
            if verb == "COPY":
                recipe.missing += _missing(_words(rest), file.parent)
    for verb, rest in steps:
        try:
            followed = _follow(recipe, verb, rest, file.parent)
        except ValueError:
            followed = False
        if not followed:
            recipe.needs_image = f"its Dockerfile has `{verb} {rest[:60]}`"
            break
    return recipe


def is_root(user: str) -> bool:
    return user.partition(":")[0] in ("root", "0")


def copying_all(context: Path, workdir: str) -> Recipe:
    """The recipe for a task with no Dockerfile, whose files Harbor puts in the working folder."""
    recipe = Recipe(workdir)
    if context.is_dir() and not _copy(recipe, context, ".", "."):
        recipe.needs_image = "environment/ holds a symlink or a file that cannot be read"
    return recipe


def _steps(text: str) -> Iterator[_Step]:
    continued = re.compile(r"`[ \t]*$" if _BACKTICK_ESCAPES.match(text) else r"\\[ \t]*$")
    lines = text.split("\n")
    last_seen = {line.lstrip("\t"): number for number, line in enumerate(lines)}
    numbered, parts = enumerate([*lines, None]), list[str]()
    for number, line in numbered:
        if line is not None:
            if line.lstrip()[:1] in ("", "#"):
                continue
            parts.append(continued.sub("", line))
            if parts[-1] != line:
                continue
        if not (words := "".join(parts).split(None, 1)):
            continue
        verb, rest, parts = words[0].upper(), "".join(words[1:]).strip(), []
        yield verb, rest
        for end, indented in _heredocs(verb, rest):
            if last_seen.get(end, 0) > number:  # With no end it is something else, such as a shift.
                for _, body in numbered:
                    if body is None or (body.lstrip("\t") if indented else body) == end:
                        break


def _heredocs(verb: str, rest: str) -> Iterator[tuple[str, bool]]:
    """Each heredoc's closing line, and whether tabs may come before it."""
    if verb in ("ADD", "COPY", "ONBUILD", "RUN") and "<<" in rest:
        for found in filter(None, map(_HEREDOC.fullmatch, _WORD.findall(rest))):
            yield re.sub(r"""["'\\]""", "", found[2]), bool(found[1])


def _final_stage(steps: list[_Step]) -> tuple[list[_Step], list[str]]:
    """The steps of the last stage, after those of the stages that it is built on; and every base image."""
    bases: list[str] = []
    stages: list[tuple[int | None, list[_Step]]] = []
    names: dict[str, int] = {}
    arguments: dict[str, str] = {}
    for verb, rest in steps:
        if verb == "FROM":
            rest = re.sub(r"\$\{?(\w+)\}?", lambda found: arguments.get(found[1], found[0]), rest)
            words = rest.split()
            name = words[-1].lower() if len(words) > 2 and words[-2].upper() == "AS" else None
            words = words[:-2] if name else words
            parent = names.get(words[-1].lower()) if words else None
            stages.append((parent, [(verb, " ".join(words))] if parent is None else []))
            bases += words[-1:] if parent is None else []
            if name:
                names[name] = len(stages) - 1
        elif stages:
            stages[-1][1].append((verb, rest))
            sources = re.findall(r"(?:--|[=,])from=([^\s,]+)", rest) if verb in ("COPY", "RUN") else []
            bases += [source for source in sources if source.lower() not in names and not source.isdigit()]
        elif verb == "ARG":
            arguments.update(re.findall(r"""(?<!\S)(\w+)=["']?([^\s"']*)""", rest))
    lineage, index = [], len(stages) - 1 if stages else None
    while index is not None:
        index, own = stages[index]
        lineage.append(own)
    return [step for own in reversed(lineage) for step in own], list(dict.fromkeys(bases))


def _words(rest: str) -> list[str]:
    return list(json.loads(rest)) if re.fullmatch(r'\[(\s*"[^"\\]*"\s*,?)+]', rest) else shlex.split(rest)


def _missing(words: list[str], context: Path) -> list[str]:
    if any(word.startswith(("--from", "[")) or "<<" in word for word in words):
        return []
    plain = (word for word in words[:-1] if not re.search(r"^--|[$*?\[]", word))
    return [word for word in plain if not os.path.lexists(context / _in_context(word))]


def _in_context(source: str) -> str:
    return posixpath.normpath(f"/{source}").lstrip("/")


def _follow(recipe: Recipe, verb: str, rest: str, context: Path) -> bool:
    """Apply one instruction to the recipe. False if it needs a real build."""
    if verb in _NO_EFFECT or verb in ("ENTRYPOINT", "USER"):  # Only the last of those two counts.
        return True
    if verb == "FROM":
        return bool(_STOCK.fullmatch(rest))
    if "$" in rest or "\0" in rest:
        return False
    words = _words(rest)
    if verb == "WORKDIR" and len(words) == 1:
        recipe.workdir = _inside(recipe, words[0])
        _make_folder(recipe, recipe.workdir)
        return recipe.copies.get(recipe.workdir, context).is_dir()
    if verb == "ENV" and words:
        pairs = (
            [word.split("=", 1) for word in words] if "=" in words[0] else [[words[0], " ".join(words[1:])]]
        )
        recipe.env.update((name, value) for name, value in pairs)
        return "PATH" not in recipe.env
    if verb == "COPY" and len(words) > 1 and not any(os.path.lexists(context / f) for f in _IGNORE_FILES):
        if len(words) > 2 and not _is_folder(recipe, words[-1]):
            return False
        return all(_copy(recipe, context, source, words[-1]) for source in words[:-1])
    return False


def _inside(recipe: Recipe, path: str) -> str:
    return posixpath.normpath(f"/{posixpath.join(recipe.workdir or '/', path).lstrip('/')}")


def _make_folder(recipe: Recipe, folder: str) -> None:
    while folder != "/" and folder not in recipe.folders:
        recipe.folders.add(folder)
        folder = posixpath.dirname(folder)


def _is_folder(recipe: Recipe, destination: str) -> bool:
    there = _inside(recipe, destination)
    return posixpath.basename(destination) in ("", ".", "..") or there in recipe.folders or there == "/tmp"


def _copy(recipe: Recipe, context: Path, pattern: str, destination: str) -> bool:
    """Follow one COPY. False if it needs a real build, as a symlink does, which could leave the task."""
    pattern = _in_context(pattern)
    if "**" in pattern or "[" in pattern:  # Docker and Python read these differently.
        return False
    sources = sorted(context.glob(pattern)) if pattern else [context]
    target, into_folder = _inside(recipe, destination), _is_folder(recipe, destination)
    for source in sources:
        if source.is_dir():
            found = {posixpath.join(target, path.relative_to(source)): path for path in source.rglob("*")}
            found[target] = source
        elif into_folder or len(sources) == 1:
            found = {posixpath.join(target, source.name) if into_folder else target: source}
        else:
            return False
        for inside, path in found.items():
            if path.resolve() != path or not os.access(path, os.R_OK):
                return False
            if not (path.is_dir() or (path.is_file() and inside not in recipe.folders)):
                return False
            _make_folder(recipe, inside if path.is_dir() else posixpath.dirname(inside))
        recipe.copies |= found
    return bool(sources)
