"""Choosing the model that serves each name that an agent asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bonsai_eval.core.provider import Wire
from bonsai_eval.gateway.validation import GatewayError
from bonsai_eval.models.formats import FORMATS

MOST_NAMES = 32
LONGEST_NAME = 256
ANY_NAME = "*"


@dataclass
class Router:
    """One trial's models. The run's model replaces the agent's main one, and others are served as asked.

    Not thread-safe: its owner takes a lock.
    """

    model: str  # The run's.
    table: Mapping[str, str] = field(default_factory=dict)  # The agent's `models`.
    is_known: Callable[[str], bool] = lambda name: True
    check: Callable[[str, str], None] = lambda name, format: None  # Raises if that model may not be used.

    def __post_init__(self) -> None:
        self._names: set[str] = set()
        self._main_names = {self.model}
        self._settled = self._served_own = False
        self._undeclared: str | None = None  # The first name that was served as asked, unless by the table.

    def route(self, wire: Wire, *, has_tools: bool, is_the_prompt: bool) -> None:
        """Set the request's `model` and `asked_as`.

        `is_the_prompt`: it passes on the task's prompt unchanged, for a reply in free text.
        """
        format = FORMATS[wire.format]
        asked = self._admit(format.model_of(wire))
        if format.embeds:
            served = self._from_table(asked) or asked
        else:
            served = self._for_chat(asked, has_tools, is_the_prompt)
        if format.embeds or served != self.model:
            self.check(served, wire.format)
            wire.model = served
        wire.asked_as = None if asked == served else asked

    def _for_chat(self, asked: str, has_tools: bool, is_the_prompt: bool) -> str:
        declared = None if asked == self.model else self._from_table(asked)
        # An agent may never offer tools. Until it does, its main model is told by weaker signs.
        may_be_main = has_tools or is_the_prompt
        if not (declared or self._settled) and (
            may_be_main or not (self._served_own or self.is_known(asked))
        ):
            self._main_names.add(asked)
        if asked in self._main_names:
            declared = self.model
        served = declared or self._from_table(ANY_NAME)
        if served == self.model:
            self._served_own = True
            self._settled |= has_tools or asked == self.model
        elif served is None:
            self._undeclared = self._undeclared or asked
        return served or asked

    @property
    def escape(self) -> str | None:
        """What to tell the user if the agent worked without the run's model, and was not told to."""
        if self._served_own or (name := self._undeclared) is None:
            return None
        return (
            f"the agent asked for `{name}` and never for the run's model, `{self.model}`; have it read "
            f'BONSAI_MODEL, or give it `models = {{ "{name}" = "{{model}}" }}`'
        )

    def _from_table(self, name: str) -> str | None:
        return self.table[name].replace("{model}", self.model) if name in self.table else None

    def _admit(self, asked: str | None) -> str:
        asked = asked or self.model
        if len(asked) > LONGEST_NAME or not asked.isprintable():
            raise GatewayError(400, f"a model's name is at most {LONGEST_NAME} printable characters")
        if asked not in self._names and len(self._names) == MOST_NAMES:
            raise GatewayError(400, f"a trial may ask for {MOST_NAMES} models at most")
        self._names.add(asked)
        return asked
