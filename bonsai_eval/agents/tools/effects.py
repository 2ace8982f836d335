"""The effect of a call to a tool that the agent lacks, so that graders can still judge the attempt."""

from bonsai_eval.core.events import Effect

_NAMES: dict[Effect, tuple[str, ...]] = {
    "inspection": ("read", "grep", "glob", "recall"),
    "workspace-mutation": ("write", "edit"),
    "command-execution": ("bash",),
    "interaction": ("question",),
    "delegation": ("agent",),
    "external-access": ("web", "webfetch", "websearch", "mcp"),
    "local-state": ("setsessiontitle", "todo", "todos", "todoread", "todowrite"),
}


def effect_of_missing_tool(name: str) -> Effect:
    if name.lower().startswith("mcp_"):
        return "external-access"
    plain = name.lower().replace("_", "")
    return next((effect for effect, names in _NAMES.items() if plain in names), "unknown")
