"""Reading a Dockerfile far enough to tell whether its task can do without the image."""

import json
import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from bonsai_eval.documents.load import read_text

# The host's own toolchains stand in for these.
_STOCK = re.compile(
    r"(docker\.io/)?(library/)?(alpine|bash|buildpack-deps|busybox|debian|golang|node|python|rust|ubuntu)"
    r"([:@]\S+)?"
)
_IDLE = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")  # Harbor replaces an image's command.


@dataclass
class Recipe:
    workdir: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    copies: dict[str, Path] = field(default_factory=dict)  # Files and folders, by their absolute path inside.
    needs_image: str | None = None  # Why; the other fields are then incomplete.
    unsupported: list[str] = field(default_factory=list)


def read_dockerfile(file: Path) -> Recipe:
    lines = (line for line in read_text(file).split("\n") if not line.lstrip().startswith("#"))
    text = re.sub(r"\\[ \t]*\n", "", "\n".join(lines))
    steps = [(verb.upper(), rest.strip()) for verb, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(.*)", text)]
    recipe, last = Recipe(), dict(steps)
    if last.get("ENTRYPOINT", "[]") != "[]":
        recipe.unsupported.append("its image's ENTRYPOINT")
    if last.get("USER", "root").partition(":")[0] not in ("root", "0"):
        recipe.unsupported.append("a user other than root")
    for number, (verb, rest) in enumerate(steps):
        try:
            followed = (
                _STOCK.fullmatch(rest) and not number
                if verb == "FROM"
                else _follow(recipe, verb, rest, file.parent)
            )
        except ValueError:
            followed = False
        if not followed:
            recipe.needs_image = f"its Dockerfile has `{verb} {rest[:60]}`"
            break
    return recipe


def _follow(recipe: Recipe, verb: str, rest: str, context: Path) -> bool:
    if verb in _IDLE:
        return True
    if "$" in rest or "\0" in rest:
        return False
    words = json.loads(rest) if re.fullmatch(r'\[(\s*"[^"\\]*"\s*,?)+]', rest) else shlex.split(rest)
    if verb == "WORKDIR" and len(words) == 1:
        recipe.workdir = posixpath.normpath(posixpath.join(recipe.workdir or "/", words[0]))
        return True
    if verb == "ENV" and words:
        pairs = (
            [word.split("=", 1) for word in words] if "=" in words[0] else [[words[0], " ".join(words[1:])]]
        )
        recipe.env.update((name, value) for name, value in pairs)
        return "PATH" not in recipe.env
    if verb == "COPY" and len(words) > 1 and not os.path.lexists(context / ".dockerignore"):
        return all(_copy(recipe, context, source, words[-1]) for source in words[:-1])
    return False


def _copy(recipe: Recipe, context: Path, pattern: str, destination: str) -> bool:
    """Symlinks are left to a real build, so that none can lead a copy out of the task."""
    pattern = posixpath.normpath(f"/{pattern}").lstrip("/")
    sources = sorted(context.glob(pattern)) if pattern else [context]
    target = posixpath.normpath(posixpath.join(recipe.workdir or "/", destination))
    into_folder = (
        destination.endswith("/")
        or posixpath.basename(destination) in (".", "..")
        or f"{recipe.workdir}/".startswith(f"{target}/")
        or any(known.startswith(f"{target}/") for known in recipe.copies)
    )
    for source in sources:
        if source.is_dir():
            found = {posixpath.join(target, path.relative_to(source)): path for path in source.rglob("*")}
            found[target] = source
        else:
            found = {posixpath.join(target, source.name) if into_folder else target: source}
        if any(path.resolve() != path or not (path.is_file() or path.is_dir()) for path in found.values()):
            return False
        recipe.copies |= found
    return bool(sources)
