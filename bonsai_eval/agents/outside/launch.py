"""One trial's command line, environment and HOME, from a preset's layers and the user's table."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from bonsai_eval.agents.outside.install import Installed
from bonsai_eval.agents.outside.preset import fill
from bonsai_eval.workspace.sandbox.base import Command

MAX_REPLY_BYTES = 2**20
_EVERY_AGENT = {
    "ANTHROPIC_BASE_URL": "{url}",
    "ANTHROPIC_API_KEY": "{token}",
    "OPENAI_BASE_URL": "{url}/v1",
    "OPENAI_API_KEY": "{token}",
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
}
# The variables that an agent gets if the trial has such a value.
_FACTS = {
    "BONSAI_MODEL": "model",
    "BONSAI_EFFORT": "effort",
    "BONSAI_AUTONOMY": "autonomy",
    "BONSAI_NETWORK": "network",
    "BONSAI_TARGET_ROOT": "root",
    "BONSAI_WORLD_URL": "world_url",
    "BONSAI_WORLD_MCP_URL": "world_mcp_url",
    "BONSAI_WORLD_TOKEN": "world_token",
}


class Launch:
    def __init__(self, agent: Installed, facts: Mapping[str, str]) -> None:
        """`facts` choose the layers, and fill in their texts."""
        self._agent = agent
        self._layers = [
            layer
            for layer in agent.program.preset.layers
            if all(facts.get(name) in allowed for name, allowed in layer.only.items())
        ]
        self._values = dict(facts)
        for layer in self._layers:
            self._values |= {name: fill(text, self._values) for name, text in layer.values.items()}

    def furnish(self, home: Path, prompt: str) -> None:
        shutil.copytree(self._agent.home, home, dirs_exist_ok=True)
        for layer in self._layers:
            for place, text in layer.home.items():
                if (self._agent.home / place).exists():
                    continue  # The user's own file wins.
                (home / place).parent.mkdir(parents=True, exist_ok=True)
                with (home / place).open("a", encoding="utf-8") as file:
                    file.write(fill(text, self._values | {"prompt": prompt}))

    def command(self, message: str, *, first: bool) -> Command:
        spec, preset = self._agent.program.spec, self._agent.program.preset
        words = preset.command if first else preset.continue_command
        assert words, "the plan refuses a conversation with a program that cannot continue one"
        args = [*(word for layer in self._layers for word in layer.args), *spec.args]
        at = words.index("{args}") if "{args}" in words else len(words)
        env = _EVERY_AGENT | {name: f"{{{fact}}}" for name, fact in _FACTS.items() if fact in self._values}
        for more in (*(layer.env for layer in self._layers), spec.env):
            env |= more
        return Command(
            [fill(word, self._values) for word in (*words[:at], *args, *words[at + 1 :])],
            timeout=None,
            env={name: fill(value, self._values) for name, value in env.items()},
            stdin=message.encode(),
            max_output=MAX_REPLY_BYTES,
            split_stderr=True,
        )
