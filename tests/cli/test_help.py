import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import every_command, unknown_words
from tests.support.programs import require

COMMANDS = {" ".join(("bonsai", *words)): command for words, command in every_command()}
# What bash does at a tab: it sets the words, and calls the function that the script registered.
TAB = """
eval "$(_BONSAI_COMPLETE=source_bash bonsai)"
[[ $(complete -p bonsai) =~ -F\\ ([^ ]+) ]] && function=${BASH_REMATCH[1]}
for line; do
  read -ra COMP_WORDS <<<"$line"
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  "$function" bonsai
  echo "${COMPREPLY[*]}"
done
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_exist(name):
    examples = re.findall(rf"^\s*(?:Example: )?({name}\b.*)", COMMANDS[name].help or "", re.MULTILINE)
    assert examples
    assert [word for line in examples for word in unknown_words(shlex.split(line)[1:])] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_list_of_commands_shows_each_summary_whole(name):
    assert not COMMANDS[name].get_short_help_str(limit=65).endswith("...")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_are_offered_flags_with_their_help_whole(project, shell):
    """Completion takes square brackets in a help text for markup, and drops them."""
    request = {"_TYPER_COMPLETE_ARGS": "bonsai eval --ti", "_TYPER_COMPLETE_FISH_ACTION": "get-args"}
    offer = project.bonsai(env={"_BONSAI_COMPLETE": f"complete_{shell}", **request}).stdout
    (tier,) = (option for option in COMMANDS["bonsai eval"].params if option.name == "tier")
    assert "--tier" in offer and tier.help in offer


def test_bash_completes_subcommands_flags_and_choices(tmp_path):
    cases = {
        "bonsai eval pro": "prove",
        "bonsai eval view --ht": "--html",
        "bonsai eval --sandbox b": "bwrap",
        "bonsai eval show l": "latest",
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [require("bash"), "-c", TAB, "bash", *cases],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == list(cases.values()), done.stderr
    assert list(tmp_path.iterdir()) == []  # No suite was run on the way.


def test_a_usage_line_brackets_only_what_is_optional(project):
    usage = project.bonsai("eval", "checkout", "--help").stdout.splitlines()[0]
    assert usage == "Usage: bonsai eval checkout [OPTIONS] RUN TRIAL DIR"


@pytest.mark.parametrize(
    "words", ["baseline latest --write -", "adapter import-harbor --result trial.json --out -"]
)
def test_a_dash_is_not_taken_for_a_files_name(project, words):
    refused = project.bonsai("eval", *words.split())
    assert (refused.code, "name a file" in refused.stderr) == (2, True)
