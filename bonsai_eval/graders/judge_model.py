"""Who judges: one of our providers, the user's own class, or in a mock run a script."""

import json
import threading
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message
from bonsai_eval.core.provider import ProviderError, Reply, Request
from bonsai_eval.core.spec import Mistake, NonBlank, Spec
from bonsai_eval.core.text import suggest, well_formed
from bonsai_eval.core.usage import Usage
from bonsai_eval.providers.live.effort import EFFORT_NAMES
from bonsai_eval.providers.live.model import PROVIDER_NAMES
from bonsai_eval.workspace.user_code import Reference, describe, missing_module

_SCRIPTED_USAGE = Usage(100, 10)


class JudgeScript(Spec):
    """A judge's `mock` table, which is also the provider that plays it."""

    verdict: Literal["pass", "fail"] | None = None
    reason: NonBlank = "as scripted"
    reply: str | None = None  # The whole reply, well formed or not.

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        if (self.verdict is None) == (self.reply is None):
            yield Mistake((), "needs either `verdict` or `reply`", 'write `verdict = "pass"`, for one')

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        text = json.dumps({"reason": self.reason, "verdict": self.verdict}) if self.verdict else self.reply
        return Reply(Message("assistant", text or ""), "stop", _SCRIPTED_USAGE)


class JudgeModel(Spec):
    provider: str | None = None
    model: NonBlank | None = None
    effort: str | None = None
    entry: Reference | None = None
    timeout_secs: Annotated[int, Field(gt=0, le=86_400)] = 300
    mock: JudgeScript | None = None

    @property
    def choice(self) -> dict[str, str]:
        """What sets this judge apart from the run's own model."""
        return {
            key: value for key in ("provider", "model", "effort", "entry") if (value := getattr(self, key))
        }

    def mistakes(self, folder: Path) -> Iterator[Mistake]:
        for key, known in (("provider", PROVIDER_NAMES), ("effort", EFFORT_NAMES)):
            if (name := getattr(self, key)) is not None and name not in known:
                yield Mistake((key,), f"unknown {key} `{name}`", suggest(name, known))
        if self.entry and len(self.choice) > 1:
            yield Mistake(("entry",), "cannot be used with `provider`, `model` or `effort`", "keep one")
        if self.entry:
            yield from missing_module("entry", self.entry, folder)


@dataclass(frozen=True, slots=True)
class JudgeReply:
    """What a user's judge returns in place of bare text, to say what the answer cost."""

    text: str
    _: KW_ONLY
    prompt_tokens: int
    completion_tokens: int
    cost_micros: int | None = None

    def __post_init__(self) -> None:
        figures = (self.prompt_tokens, self.completion_tokens, self.cost_micros or 0)
        if not isinstance(self.text, str) or not all(type(n) is int and 0 <= n < 2**63 for n in figures):
            raise ValueError("a JudgeReply takes text, and whole numbers that are not negative")


@dataclass(frozen=True, slots=True)
class OwnJudge:
    """The user's class, as a provider."""

    kind: Any
    folder: Path

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        results: list[object] = []
        over = threading.Event()

        def call() -> None:
            try:
                results.append(self.kind().complete(request, cancel))
            except BaseException as error:
                results.append(error)
            over.set()

        # In a thread, since nothing makes the class heed `cancel`.
        threading.Thread(target=call, daemon=True).start()
        with cancel.on_cancel(over.set):
            over.wait()
        if not results:
            raise ProviderError("cancelled", "cancelled", usage=None)
        return self._as_reply(results[0])

    def _as_reply(self, result: object) -> Reply:
        if isinstance(result, str):
            return Reply(Message("assistant", well_formed(result)), "stop", None)
        if isinstance(result, JudgeReply):
            usage = Usage(result.prompt_tokens, result.completion_tokens)
            return Reply(Message("assistant", well_formed(result.text)), "stop", usage, result.cost_micros)
        if isinstance(result, BaseException):
            raise ProviderError(describe(result, self.folder), "fatal", usage=None)
        cause = f"`complete` returned a {type(result).__name__}, and not a str or a JudgeReply"
        raise ProviderError(cause, "fatal", usage=None)
