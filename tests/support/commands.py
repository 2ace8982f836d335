"""The tree of the `bonsai` command's subcommands."""

from typer.main import get_command

from bonsai_eval.cli.main import app

ROOT = get_command(app)


def subcommands(command):
    return getattr(command, "commands", {})


def every_command(command=ROOT, words=()):
    yield words, command
    for name, child in subcommands(command).items():
        yield from every_command(child, (*words, name))


def unknown_words(words):
    """The subcommands and flags that do not exist, among the words after `bonsai`."""
    command, rest = ROOT, list(words)
    while rest and (word := rest.pop(0)) != "--":
        options = {name: p for p in command.params for name in (*p.opts, *p.secondary_opts)}
        if word.startswith("-") and word != "-":
            flag, has_value, _ = word.partition("=")
            if flag not in (*options, "--help"):
                yield flag
            elif flag in options and not (options[flag].is_flag or has_value):
                del rest[:1]
        elif word in subcommands(command):
            command = subcommands(command)[word]
        elif subcommands(command) and word == word.lower() and word != "...":  # Capitals are placeholders.
            yield word
