"""The manual's links, commands and examples.

Under `--full`, each page's code blocks are played in order, in a project that `bonsai eval init` has set up.
A scripted model on loopback stands in for every provider. The word after a block's language says what to do:

    sh, python, sql   run it; `exit=N` if it fails on purpose, `needs=PROGRAM` for another project's program
    text              each line must be in the output of the block before
    write=PATH        save it; `append=PATH` adds it to a file, and `edit=PATH` applies it as a diff
    sample            output that is only an illustration
    skip=REASON       it cannot run offline
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from bonsai_eval.analysis.baseline import Baseline
from bonsai_eval.documents import diagnose as shapes
from bonsai_eval.settings import ModelFacts
from bonsai_eval.suite.document import SuiteDocument
from scripts import write_reference
from tests.support.benchmarks import repository
from tests.support.commands import every_command, unknown_words
from tests.support.harbor_tasks import harbor_task
from tests.support.history import History
from tests.support.model_server import Answer, ModelServer
from tests.support.programs import require
from tests.support.project import REPOSITORY, Project, call

DOCS = sorted(str(path.relative_to(REPOSITORY)) for path in REPOSITORY.glob("docs/**/*.md"))
PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "eval/README.md", *DOCS]
COMMAND = re.compile(r"(?:^ *|[$:;&|(] *|/bin/|=\S* +)bonsai +(?!=)(.*)", re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
FLAGS = {
    name for _, command in every_command() for p in command.params for name in (*p.opts, *p.secondary_opts)
}
OTHER_PROGRAMS_FLAGS = {
    "--ae",
    "--ak",
    "--bail",
    "--bare",
    "--bonsai",
    "--failfast",
    "--instance_ids",
    "--locked",
    "--no-cache",
    "--require-hashes",
    "--run_id",
}


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse((REPOSITORY / page).read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def code(page):
    return [token.content for token in tokens(page) if token.type in ("fence", "code_block", "code_inline")]


def blocks(page):
    """Each code block's language, instruction, argument and text."""
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            language, _, instruction = token.info.partition(" ")
            verb, _, argument = instruction.partition("=")
            yield language, verb, argument, token.content


def links(page):
    return [link for token in tokens(page) if (link := token.attrs.get("href") or token.attrs.get("src"))]


def anchors(page):
    found = set()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(next(name for n in range(99) if (name := f"{slug}-{n}" if n else slug) not in found))
    return found


def broken_links(page):
    path = REPOSITORY / page
    for link in links(page):
        if not (parts := urlsplit(link)).scheme:
            target = path.parent / unquote(parts.path) if parts.path else path
            if not target.exists() or (parts.fragment and unquote(parts.fragment) not in anchors(target)):
                yield link


def wrong_words(page):
    """Subcommands, flags and make targets that do not exist."""
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    for text in code(page):
        for line in COMMAND.findall(text.replace("\\\n", " ")):
            words = re.findall(r""""[^"]*"|'[^']*'|\S+""", line)
            ends = (n for n, word in enumerate(words) if re.match(r"[#|&;<]|\d?>", word))
            yield from unknown_words([word.strip("[]();") for word in words[: next(ends, None)]])
        if text.startswith("--"):
            yield from sorted(set(FLAG.findall(text)) - FLAGS - OTHER_PROGRAMS_FLAGS - {"--help"})
        yield from (name for name in re.findall(r"^make ([\w-]+)", text, re.MULTILINE) if name not in targets)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_exist(page):
    assert list(wrong_words(page)) == []


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks_are_marked_and_parse(page):
    parsers = {"toml": tomllib.loads, "json": json.loads, "python": lambda text: compile(text, page, "exec")}
    for language, verb, _, text in blocks(page):
        assert language, f"fence this block and name its language:\n{text}"
        assert verb in ("", "exit", "needs", "write", "append", "edit", "sample", "skip"), text
        assert verb or language != "toml", f"say where this goes, so that it is tried:\n{text}"
        parsers.get(language, str)(text)


def test_the_readme_leads_to_every_page():
    indexes = ("README.md", "docs/reference/README.md")
    reached = {Path(index).parent / urlsplit(link).path for index in indexes for link in links(index)}
    assert set(PAGES) - set(map(os.path.normpath, reached)) == set()


@pytest.mark.parametrize("name", write_reference.PAGES)
def test_the_generated_reference_is_current(name):
    page = (write_reference.FOLDER / name).read_text(encoding="utf-8")
    assert page == write_reference.current(name), "run scripts/write_reference.py"


def test_every_flag_and_key_is_in_the_reference():
    named = set(FLAG.findall(write_reference.current("commands.md")))
    assert {flag for flag in FLAGS if flag.startswith("--")} <= named
    for name, model in (("suite.md", SuiteDocument), ("settings.md", ModelFacts), ("baselines.md", Baseline)):
        rows = re.findall(r"^\| `(\w+)` \|.*\| (.+) \|$", write_reference.current(name), re.MULTILINE)
        assert set(keys_under(model)) <= {key for key, meaning in rows if meaning.strip()}


def keys_under(annotation):
    for container in (list, dict):
        if item := shapes.item_annotation(annotation, container):
            yield from keys_under(item)
    for model in shapes.table_models(annotation):
        for name, field in model.model_fields.items():
            yield name
            yield from keys_under(field.annotation)


def test_the_checks_notice_mistakes(project):
    page = project.write(
        "page.md",
        "# A `b`\n\n[1](#a-b) [2](#c) [3](gone.md) ![4](gone.png) [5](page.md#a-b) `bonsai eval shew`\n"
        "`--jobs N` `--job N` `make test` `make tea`\n\n"
        "```sh\nKEY=1 bonsai eval --suite x --json \\\n  --sweet | sort -r\n"
        ".venv/bin/bonsai eval show RUN --html # --note\n```\n",
    )
    assert list(broken_links(page)) == ["#c", "gone.md", "gone.png"]
    assert list(wrong_words(page)) == ["shew", "--job", "tea", "--sweet", "--html"]


# What shows that a file is still good, once a page has written to it.
PROOFS = {
    "evals/suite.toml": "bonsai eval --suite evals/suite.toml --fail-on-task-failure --trust-evaluation-code",
    "evals/baseline.toml": "bonsai eval --suite evals/suite.toml --baseline evals/baseline.toml",
    "bonsai.toml": "bonsai eval doctor",
}
QUIET = ("DO_NOT_TRACK", "PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE")


def solve_the_starter(request):
    steps = [call("read", path="prices.py"), call("edit", path="prices.py", old_string="+", new_string="-")]
    if "raises the price" in request.text and request.turn < len(steps):
        return Answer(calls=[steps[request.turn]])
    return Answer("Shipping is free from 4500 cents.")


class Reader:
    """Does what a page says, with an empty home and made-up keys."""

    def __init__(self, project, home, model):
        self.project = project
        self.output = ""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {
            "PATH": path,
            "HOME": home,
            "PROMPTFOO_PYTHON": sys.executable,
            **dict.fromkeys(QUIET, "1"),
        }
        self.env |= model.env

    def run(self, *command, code=0):
        done = subprocess.run(
            command,
            cwd=self.project.root,
            env=self.env,
            input="",
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == code, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
        self.output = done.stdout

    def shell(self, text, code=0, needs=None):
        offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"] if needs and require(needs) else []
        self.run(*offline, "bash", "-euo", "pipefail", "-c", text, code=code)

    def change(self, verb, name, text):
        if verb != "write":
            before = (self.project.root / name).read_text()
        if verb == "append":
            text = f"{before}\n{text}"
        elif verb == "edit":
            old, new = (
                "".join(line[1:] for line in text.splitlines(True) if line[0] != sign) for sign in "+-"
            )
            assert before.count(old) == 1, text
            text = before.replace(old, new)
        self.project.write(name, text)

    def follow(self, page):
        changed = set()
        for language, verb, argument, text in examples(page):
            if verb in ("write", "append", "edit"):
                self.change(verb, argument, text)
                changed.add(argument)
            elif language == "text":
                assert [line for line in text.splitlines() if line not in self.output] == [], self.output
            elif language == "python":
                self.run(sys.executable, "-c", text)
            elif language == "sql":
                self.run("bonsai", "eval", "sql", "latest", text)
            else:
                self.shell(text, int(argument) if verb == "exit" else 0, verb == "needs" and argument)
        for name in sorted(changed & PROOFS.keys()):
            self.shell(PROOFS[name])


def examples(page):
    for language, verb, argument, text in blocks(page):
        if verb not in ("skip", "sample") and (verb or language in ("sh", "python", "sql", "text")):
            yield language, verb, argument, text


def supply_instructions(reader):
    reader.project.write("CLAUDE.md", "")


def supply_harbor_tasks(reader):
    harbor_task(reader.project, "one")


def supply_an_instance(reader):
    """A repository with one instance, and the files that the harness would write about it."""
    project, id = reader.project, "lib__a-1"
    commit = repository(project.root / "clone", {"a.py": b"x = 1\n"})
    reader.env |= {"id": id, "base_commit": commit, "your_clone": str(project.root / "clone")}
    instance = {"instance_id": id, "base_commit": commit, "problem_statement": "Make x two."}
    project.write("verified.jsonl", json.dumps(instance))
    verdicts = {f"{name}_ids": [] for name in ("resolved", "unresolved", "error", "incomplete")}
    for run in ("first", "second"):
        project.write(
            f"bonsai__a.{run}.json", json.dumps({**verdicts, "empty_patch_ids": [id], "total_instances": 1})
        )
    (project.root / "results-2").symlink_to("results")


def supply_a_history(reader):
    history = History(reader.project.root)
    history.commit({"a.py": "x = 1\n"})
    history.commit({"a.py": "x = 2\n", "test_a.py": "import a\ndef test_x():\n    assert a.x == 2\n"})


def supply_the_example(reader):
    shutil.copytree(REPOSITORY / "examples/experiment", reader.project.root / "examples/experiment")


SUPPLIES = {
    "README.md": [supply_a_history],
    "docs/guides/choose-a-setup.md": [supply_the_example],
    "docs/guides/tasks-from-history.md": [supply_a_history],
    "docs/guides/your-own-agent.md": [supply_instructions],
    "docs/guides/public-benchmarks.md": [supply_harbor_tasks, supply_an_instance],
}
FROM_SCRATCH = ("README.md", "docs/guides/first-run.md", "docs/guides/agents-that-talk.md")


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    """What `init` writes, and one run of it."""
    project = Project(tmp_path_factory.mktemp("starter"))
    assert project.bonsai("eval", "init").code == 0
    assert project.bonsai("eval", "--suite", "evals/suite.toml").code == 0
    return project


@pytest.mark.full
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
def test_examples_work_as_written(page, project, starter, tmp_path_factory):
    require("bwrap")
    if page not in FROM_SCRATCH:
        shutil.copytree(starter.root, project.root, dirs_exist_ok=True)
    with ModelServer(respond=solve_the_starter) as model:
        reader = Reader(project, tmp_path_factory.mktemp("home"), model)
        for supply in SUPPLIES.get(page, ()):
            supply(reader)
        reader.follow(page)
