"""Write the generated part of the pages in docs/reference, from the descriptions in the code."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args

from typer.main import get_command

from bonsai_eval.cli.main import app
from bonsai_eval.cli.schema import schema_of
from bonsai_eval.documents.schema import toml_schema
from bonsai_eval.graders.base import Grader

FOLDER = Path(__file__).parents[1] / "docs/reference"
MARK = "<!-- scripts/write_reference.py writes the rest of this page. -->\n"
KINDS = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean", "null": "null"}
LARGEST = 2**63  # The bound of every integer, which is not worth printing.


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([cell(text) for text in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def anchor(heading: str) -> str:
    return "#" + re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def bounds(value: dict[str, Any]) -> str:
    low, high = value.get("minimum"), value.get("maximum")
    if "exclusiveMinimum" in value:
        if value["type"] != "integer":
            return f" above {value['exclusiveMinimum']}" + (f", to {high:,}" if high else "")
        low = value["exclusiveMinimum"] + 1
    if high is not None and high < LARGEST - 1:
        return f" up to {high:,}" if low is None else f", {low:g} to {high:,}"
    return f" from {low:g}" if low else ""


class Tables:
    """A JSON Schema as one section for each table, named by the first key that leads to it."""

    def __init__(self, schema: dict[str, Any], top: str, elsewhere: dict[str, str] | None = None) -> None:
        self.definitions = schema.get("$defs", {})
        self.links = dict(elsewhere or {})
        self.is_output = top == "Fields"
        self.sections = list(self.describe(top, "", schema))

    def describe(self, heading: str, path: str, table_: dict[str, Any]) -> Iterator[str]:
        self.found: list[tuple[str, str, dict[str, Any]]] = []
        rows = [self.row(path, table_, *each) for each in table_["properties"].items()]
        if not self.is_output:
            rows.sort(key=lambda row: row[2] != "required")
        found, about = self.found, " ".join(table_.get("description", "").split())
        headings = ["Field", "Value", "Meaning"] if self.is_output else ["Key", "Value", "Default", "Meaning"]
        yield "\n\n".join(filter(None, [f"## {heading}", about, table(headings, rows)]))
        for each in found:
            yield from self.describe(*each)

    def row(self, path: str, table_: dict[str, Any], key: str, value: dict[str, Any]) -> list[str]:
        required, kind = key in table_.get("required", ()), self.kind(value, f"{path}.{key}".lstrip("."))
        if self.is_output:
            return [f"`{key}`{'' if required else '?'}", kind, value["description"]]
        default = json.dumps(value.get("default", "")).strip('"')
        return [
            f"`{key}`",
            kind,
            "required" if required else default and f"`{default}`",
            value["description"],
        ]

    def kind(self, value: dict[str, Any], path: str) -> str:
        if "$ref" in value:
            return self.link(value["$ref"].rpartition("/")[2], path)
        if options := value.get("anyOf"):
            return " or ".join(dict.fromkeys(self.kind(option, path) for option in options))
        if options := value.get("oneOf"):
            return ", ".join(self.kind(option, path) for option in options)
        if choices := value.get("enum", [value["const"]] if "const" in value else []):
            return ", ".join(f"`{choice}`" for choice in choices)
        if value.get("type") == "array":
            items = self.kind(value.get("items", {}), path)
            return "pair" if "prefixItems" in value else f"list of {items}" if items else "list"
        if value.get("type") == "object":
            inner = value.get("additionalProperties")
            items = self.kind(inner, f"{path}.NAME") if isinstance(inner, dict) and not self.is_output else ""
            return f"names to {items}" if items else "object" if self.is_output else "table"
        return KINDS[value["type"]] + bounds(value) if "type" in value else ""

    def link(self, name: str, path: str) -> str:
        definition = self.definitions[name]
        if "properties" not in definition:
            return self.kind(definition, path)
        grader = definition["properties"].get("type", {}).get("const")
        if name not in self.links:
            heading = f"The `{grader}` grader" if grader else name if self.is_output else f"`{path}`"
            if grader:
                keys = dict(definition["properties"])
                definition = {
                    **definition,
                    "description": keys.pop("type")["description"],
                    "properties": keys,
                }
            self.links[name] = anchor(heading)
            self.found.append((heading, grader or path, definition))
        return f"[{f'`{grader}`' if grader else name if self.is_output else 'table'}]({self.links[name]})"


def suite() -> list[str]:
    schema = schema_of("suite")
    for key in ("task_defaults", "datasets"):  # They repeat a task's keys.
        schema["properties"][key].pop("properties", None)
        schema["properties"][key] |= {"items": {"type": "object"}}
    common = toml_schema(Grader, "")["properties"]
    for name in (
        option["$ref"] for option in schema["$defs"]["Task"]["properties"]["graders"]["items"]["oneOf"]
    ):
        keys = schema["$defs"][name.rpartition("/")[2]]["properties"]
        for key in [key for key in common if keys[key] == common[key]]:
            del keys[key]
    sections = Tables(schema, "Top-level keys").sections
    first = next(n for n, section in enumerate(sections) if section.startswith("## The `"))
    sections[first:first] = Tables({"properties": common, "required": ["type"]}, "Every grader").sections
    return sections


def commands(command: Any = None, words: tuple[str, ...] = ("bonsai",)) -> Iterator[str]:
    command = command or get_command(app)
    about, _, examples = re.split(r"(Examples?:)|$", command.help.replace("\b", ""), maxsplit=1)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = [each.metavar if each.required else f"[{each.metavar}]" for each in arguments]
    parts = [f"## `{' '.join(words)}`", *(" ".join(part.split()) for part in about.strip().split("\n\n"))]
    if usage:
        parts.insert(1, f"`{' '.join([*words, *usage])}`")
    if command.params:
        parts.append(table(["Argument", "Default", "Meaning"], [parameter(each) for each in command.params]))
    if lines := re.sub(r"\s+(?!\s|bonsai )", " ", examples).strip():
        parts.append("```sh sample\n" + re.sub(r"\n +", "\n", lines) + "\n```")
    yield "\n\n".join(parts)
    for name in getattr(command, "commands", ()):
        yield from commands(command.commands[name], (*words, name))


def choices(annotation: Any) -> Iterator[str]:
    for each in get_args(annotation):
        yield from [each] if isinstance(each, str) else choices(each)


def parameter(each: Any) -> list[str]:
    meaning, _, stated = each.help.partition("[default: ")
    unset = each.default in (None, False)
    default = "required" if each.required else stated.rstrip("]") or ("" if unset else f"`{each.default}`")
    if each.param_type_name == "argument":
        return [f"`{each.metavar}`", default, meaning]
    value = "" if each.is_flag else each.metavar or "|".join(choices(each.type_descriptor.annotation))
    names = ", ".join(f"`{name} {value}".strip() + "`" for name in (*each.opts, *each.secondary_opts))
    return [names, f"`{each.opts[0]}`" if each.default is True else default, meaning]


PAGES: dict[str, Callable[[], Any]] = {
    "suite.md": suite,
    "settings.md": lambda: (
        Tables(schema_of("settings"), "Top-level keys", {"AgentSpec": "suite.md#agentsname"}).sections
    ),
    "baselines.md": lambda: Tables(schema_of("baseline"), "Top-level keys").sections,
    "report.md": lambda: Tables(schema_of("report"), "Fields").sections,
    "commands.md": commands,
}


def current(name: str) -> str:
    """The page as it should be: its own introduction, then what the code says today."""
    introduction = (FOLDER / name).read_text(encoding="utf-8").partition(MARK)[0]
    return f"{introduction}{MARK}\n" + "\n\n".join(PAGES[name]()) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / page).write_text(current(page), encoding="utf-8")
