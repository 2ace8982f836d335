"""What a run's set-up added to the prompt, and how often its skills and MCP tools were used."""

import json
from collections.abc import Iterable, Iterator

from bonsai_eval.core.text import Json, count, listed

_MOST_LINES = 10


def setup_of_run(entries: Iterable[str]) -> Json:
    """`entries` are the trials' JSON texts. Tokens are the mean of the trials in which they are known."""
    trials = [own for entry in entries if '"setup":' in entry and (own := json.loads(entry).get("setup"))]
    if not trials:
        return {}
    setup: Json = {"trials": len(trials), "skills": {}, "mcp_tools": {}, "prompt_tokens": None}
    for kind in ("skills", "mcp_tools"):
        for name, calls in (use for trial in trials for use in trial[kind].items()):
            use = setup[kind].setdefault(name, {"trials": 0, "calls": 0})
            use.update(trials=use["trials"] + bool(calls), calls=use["calls"] + calls)
    if known := [trial["prompt_tokens"] for trial in trials if trial["prompt_tokens"]]:
        setup["prompt_tokens"] = {part: round(sum(k[part] for k in known) / len(known)) for part in known[0]}
    return {"setup": setup}


def setup_lines(report: Json) -> Iterator[str]:
    """The names are the user's and the servers' text, still to be escaped."""
    if not (setup := report.get("setup")):
        return
    if tokens := setup["prompt_tokens"]:
        parts = ", ".join(f"{part} {size:,}" for part, size in tokens.items() if size and part != "total")
        yield f"Set-up adds about {count(tokens['total'], 'token')} to the prompt" + (parts and f": {parts}")
    else:
        yield "Set-up adds an unknown number of tokens to the prompt"
    for kind, noun in (("skills", "Skill"), ("mcp_tools", "MCP tool")):
        used = sorted(setup[kind].items(), key=lambda item: -item[1]["trials"])
        used = [(name, use) for name, use in used if use["calls"]]
        for name, use in used[:_MOST_LINES]:
            share = f"{use['trials']:,} of {count(setup['trials'], 'trial')}"
            yield f"{noun} {name}: used in {share}, {count(use['calls'], 'call')}"
        if len(used) > _MOST_LINES:
            yield f"... and {len(used) - _MOST_LINES:,} more, in report.json"
        if unused := [name for name, use in setup[kind].items() if not use["calls"]]:
            yield f"{noun}s never used: {listed(unused)}"
