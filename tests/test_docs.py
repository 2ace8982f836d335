"""The manual's commands, examples and links."""

import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.commands import unknown_words
from tests.support.programs import require
from tests.support.project import REPOSITORY

PAGES = ["README.md", "eval/README.md", *sorted(f"docs/{p.name}" for p in REPOSITORY.glob("docs/*.md"))]
COMMAND = re.compile(r"(?:^|[$:;&|(] *|/bin/|=\S* +)bonsai +(?!=)(.*)", re.MULTILINE)


@cache
def tokens(path):
    blocks = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def fences(page):
    return [token for token in tokens(REPOSITORY / page) if token.type == "fence"]


def command_lines(path):
    for token in tokens(path):
        if token.type in ("fence", "code_block", "code_inline"):
            for line in COMMAND.findall(token.content.replace("\\\n", " ")):
                words = re.findall(r""""[^"]*"|'[^']*'|\S+""", line)
                ends = (n for n, word in enumerate(words) if re.match(r"[#|&;<]|\d?>", word))
                yield [word.strip("[]();") for word in words[: next(ends, None)]]


def anchors(path):
    found = set()
    for opening, heading in zip(tokens(path), tokens(path)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(next(name for n in range(99) if (name := f"{slug}-{n}" if n else slug) not in found))
    return found


def broken_links(path):
    for token in tokens(path):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not (parts := urlsplit(link)).scheme:
            target = path.parent / unquote(parts.path) if parts.path else path
            if not target.exists() or (parts.fragment and unquote(parts.fragment) not in anchors(target)):
                yield link


def wrong_words(path):
    return [word for words in command_lines(path) for word in unknown_words(words)]


@pytest.mark.parametrize("page", PAGES)
def test_commands_exist(page):
    assert wrong_words(REPOSITORY / page) == []


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert list(broken_links(REPOSITORY / page)) == []


def test_the_checks_notice_mistakes(project):
    page = project.write(
        "page.md",
        "# A `b`\n\n[1](#a-b) [2](#c) [3](gone.md) ![4](gone.png) [5](page.md#a-b) `bonsai eval shew`\n\n"
        "```sh\nKEY=1 bonsai eval --suite x --json \\\n  --sweet | sort -r\n"
        ".venv/bin/bonsai eval show RUN --html # --note\n```\n",
    )
    assert list(broken_links(page)) == ["#c", "gone.md", "gone.png"]
    assert wrong_words(page) == ["shew", "--sweet", "--html"]


def run(project, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path}
    return subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True, timeout=600)


def edit(path, diff):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != sign) for sign in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.full
def test_the_tutorial_works_as_written(project):
    """The word after a block's language says what the reader does with it. A `text` block is output."""
    require("bwrap")
    output = ""
    for block in fences("docs/tutorial.md"):
        language, _, instruction = block.info.partition(" ")
        verb, _, argument = instruction.partition("=")
        if verb == "write":
            project.write(argument, block.content)
        elif verb == "append":
            project.write(argument, f"{(project.root / argument).read_text()}\n{block.content}")
        elif verb == "edit":
            edit(project.root / argument, block.content)
        elif language == "text":
            assert [line for line in block.content.splitlines() if line not in output] == [], output
        elif verb != "skip":
            output = ""
            for line in block.content.splitlines():
                done = run(project, *shlex.split(line))
                output += done.stdout
                assert done.returncode == int(argument or 0), (line, done.stdout, done.stderr)
    assert "3 of 3 passed" in output


@pytest.mark.full
def test_the_python_example_works_as_written(project):
    (example,) = (block.content for block in fences("docs/python-api.md") if block.info == "python")
    done = run(project, sys.executable, "-c", example)
    assert done.returncode == 0, done.stderr
    trial, verdict = done.stdout.splitlines()[0], done.stdout.splitlines()[-1]
    assert (trial.split()[1], verdict) == ("failed", "failed")  # Both fail on purpose.
