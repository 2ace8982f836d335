"""Answering one trial's model requests: metering them, recording them as events, and stopping the agent."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.events import (
    Effect,
    Event,
    MessageAdded,
    ToolAttempted,
    ToolDispatched,
    ToolReturned,
    ToolStatus,
)
from bonsai_eval.core.messages import Message, Origin, ToolCall, ToolSpec
from bonsai_eval.core.provider import ProviderError, Reply, Request, Wire
from bonsai_eval.gateway.prompts import PromptCheck
from bonsai_eval.gateway.routing import Router
from bonsai_eval.gateway.validation import GatewayError
from bonsai_eval.models.choice import ProviderName
from bonsai_eval.models.formats import FORMATS, mismatch
from bonsai_eval.models.formats.base import WireFormat
from bonsai_eval.models.formats.reader import SHAPE_ERRORS
from bonsai_eval.models.formats.writer import parse_arguments
from bonsai_eval.models.meter import BudgetSpent, Meter
from bonsai_eval.models.retry import wait_out_throttling

# Programs retry by rules of their own, some of them for ever.
MOST_FAILURES_IN_A_ROW = 12


@dataclass(frozen=True, slots=True)
class AgentProfile:
    """What the gateway needs to know about one trial's agent program."""

    effect: Callable[[ToolCall], Effect] = lambda call: "unknown"
    # How a call went, from its result. Only Anthropic's format has a flag for errors.
    status: Callable[[ToolCall, Message], ToolStatus] = lambda call, result: (
        "failed" if result.is_error else "succeeded"
    )
    # Rewrites a script's turn to use the program's own tools. A ProviderError or Fault stops the agent.
    translate: Callable[[Message, Request], Message] = lambda turn, request: turn
    # The program's main requests always offer tools, so even a first one without is a side request.
    works_with_tools: bool = False
    # The trial has no network, so the provider must not reach the web for it either.
    offline: bool = False
    # The one format that is served. A script answers in any.
    wire: ProviderName | None = None
    # It was not known before the run whether the program speaks `wire`.
    wire_unchecked: bool = False
    # Without one, the run's model serves every name and nothing embeds, as in the first recordings.
    router: Router | None = None
    # In a mock run: whether a request that offers no tool, or forces its only one, is a side request.
    is_side: Callable[[Request], bool] | None = None
    # Is shown each main request.
    watch: Callable[[Sequence[Message], Sequence[ToolSpec]], None] = lambda messages, tools: None


class Transcript:
    """Records each message and tool call once, though every request repeats the conversation.

    Not thread-safe: its owner takes a lock.
    """

    def __init__(self, record: Callable[[Event], None], profile: AgentProfile) -> None:
        self._record = record
        self._profile = profile
        self._expected: list[Message] = []
        self._origins: dict[str, Origin | None] = {}
        self._seen: Counter[tuple[str, str | None, str]] = Counter()
        self._calls = 0
        self._known_ids: set[str] = set()
        self._paired: set[str] = set()  # The agent's own ids for calls that it has answered.
        self._unanswered: dict[str, list[tuple[int, ToolCall]]] = {}

    def expect(self, message: Message) -> None:
        self._expected.append(message)

    def read(self, messages: Sequence[Message]) -> list[Message]:
        """Record what is new in a request, and give its messages with their origins.

        The model's turns are recorded from its replies alone, and not as the agent repeats them.
        """
        here: Counter[tuple[str, str | None, str]] = Counter()
        calls = {call.id: call for message in messages for call in message.calls}
        new = []
        for at, message in enumerate(messages):
            if message.role != "assistant":
                key = message.role, message.call_id, message.text
                here[key] += 1
                if here[key] > self._seen[key]:
                    self._seen[key] += 1
                    new.append(at)
        self._match_expected([messages[at] for at in new])
        labelled = [
            replace(m, origin=self._origins[m.text]) if m.role == "user" and m.text in self._origins else m
            for m in messages
        ]
        last_turn = max((at for at, m in enumerate(messages) if m.role == "assistant"), default=0)
        for at in new:
            if (message := labelled[at]).role == "tool":
                if at > last_turn or message.call_id not in self._paired:
                    self._answer(message, calls)
            elif message.text:
                self._record(MessageAdded(message))
        return labelled

    def add(self, reply: Reply, hosted_calls: Iterable[ToolCall]) -> None:
        """Record a reply. The provider ran `hosted_calls` itself, so the agent never answers them."""
        for call in hosted_calls:
            number = self.attempt(call, "external-access")
            self._record(ToolDispatched(number))
            self._record(ToolReturned(number, "succeeded"))
        self._record(MessageAdded(replace(reply.message, native=None)))
        for call in reply.message.calls:
            self._await_result(call)

    def close(self) -> None:
        """A call whose result never came back may well have run: it counts as run, but not as successful."""
        for number, call in sorted(each for calls in self._unanswered.values() for each in calls):
            refused = self._profile.status(call, Message("tool")) == "refused"
            self._record(ToolReturned(number, "refused") if refused else ToolDispatched(number))
        self._unanswered.clear()

    @property
    def waits_for_a_tool(self) -> bool:
        return any(self._unanswered.values())

    def _match_expected(self, new: Iterable[Message]) -> None:
        """Find each expected prompt: the shortest new text that holds it, since programs add to it."""
        texts = [message.text for message in new if message.role == "user"]
        for told in list(self._expected):
            if holders := [text for text in texts if told.text.strip() in text]:
                self._origins.setdefault(min(holders, key=len), told.origin)
                self._expected.remove(told)

    def _answer(self, result: Message, calls: dict[str, ToolCall]) -> None:
        id = result.call_id or ""
        if id not in self._known_ids and id in calls:
            id = self._pair(calls[id])
            result = replace(result, call_id=id)
        if not self._unanswered.get(id):
            return  # An old result, which the agent has shortened or reworded.
        number, call = self._unanswered[id].pop(0)
        status = self._profile.status(call, result)
        if status != "refused":
            self._record(ToolDispatched(number))
        self._record(ToolReturned(number, status))
        self._record(MessageAdded(replace(result, is_error=status != "succeeded")))

    def _pair(self, repeated: ToolCall) -> str:
        """The model's id for a call that the agent repeats under another, or without one."""
        waiting = (calls[0][1] for calls in self._unanswered.values() if calls)
        if named := [call for call in waiting if call.name == repeated.name]:
            self._paired.add(repeated.id)
            arguments = parse_arguments(repeated.arguments)
            return min(named, key=lambda call: parse_arguments(call.arguments) != arguments).id
        self._await_result(repeated)  # From a reply that broke off, yet the agent ran it.
        return repeated.id

    def _await_result(self, call: ToolCall) -> None:
        number = self.attempt(call, self._profile.effect(call))
        self._known_ids.add(call.id)
        self._unanswered.setdefault(call.id, []).append((number, call))

    def attempt(self, call: ToolCall, effect: Effect) -> int:
        self._calls += 1
        self._record(ToolAttempted(self._calls, call.id, call.name, call.arguments, effect))
        return self._calls


class Handler:
    def __init__(self, meter: Meter, profile: AgentProfile) -> None:
        self._meter = meter
        self._profile = profile
        self._transcript = Transcript(meter.record, profile)
        self._lock = threading.Condition()
        self._stop: CancelToken | None = None  # Set while the agent runs.
        self._stop_cause: Exception | None = None
        self._outage: ProviderError | None = None  # The last main request's transient error.
        self._last_outage: ProviderError | None = None  # The same, of any lane.
        self._unusable: Fault | None = None  # Why one of the agent's other models could not be used.
        self._wrong_format: str | None = None
        self._spoke_format = not profile.wire_unchecked
        self._failures = self._wrong_format_requests = self._in_flight = 0
        self._has_tools = profile.works_with_tools
        self._served = 0
        self._idle_since = time.monotonic()
        self.prompts = PromptCheck()
        self.reached = False  # Whether any HTTP request has come, even one that was refused.
        self.final_text = ""
        self.last_refusal: str | None = None

    def expect(self, message: Message) -> None:
        """Announce a prompt, so that the user message which carries it is given its origin."""
        with self._lock:
            self._transcript.expect(message)
            self.prompts.expect(message.text)

    def attempt(self, call: ToolCall, effect: Effect) -> int:
        """Record a call that the traffic does not show, and return its number."""
        with self._lock:
            return self._transcript.attempt(call, effect)

    @property
    def idle_seconds(self) -> float:
        """How long no request has been under way."""
        return 0 if self._in_flight else time.monotonic() - self._idle_since

    @property
    def waits_for_a_tool(self) -> bool:
        with self._lock:
            return self._transcript.waits_for_a_tool

    @contextmanager
    def serving(self, cancel: CancelToken) -> Iterator[CancelToken]:
        """Answer requests while the agent runs. The token also fires when the agent must be stopped.

        On the way out it raises the cause of that, or the outage that the agent's last request met.
        A side request's outage, or another model's refusal, counts only if the agent then failed.
        """
        with cancel.child() as stop:
            with self._lock:
                self._stop, self.final_text = stop, ""
                self._stop_cause = self._outage = self._last_outage = self._unusable = None
            failed = True
            try:
                yield stop
                failed = False
            finally:
                with self._lock:
                    self._stop = None
                    # Wait for answers that the agent abandoned, since they are still paid for.
                    self._lock.wait_for(lambda: not self._in_flight)
                outage = self._outage or ((self._last_outage or self._unusable) if failed else self._escape())
                cause = self._stop_cause or outage or self._misconfiguration()
                if cause and not cancel.cancelled:
                    raise cause

    def close(self) -> None:
        with self._lock:
            self._transcript.close()

    def answer(self, wire: Wire) -> bytes | None:
        """The response's body, unless it was passed on as it came. Blocks, and raises only GatewayError."""
        with self._lock:
            if (stop := self._stop) is None or stop.cancelled:
                raise GatewayError(403, str(self._stop_cause or "the agent's time to act is over"))
            self._in_flight += 1
        try:
            return self._answer(FORMATS[wire.format], wire, stop)
        except GatewayError:
            raise
        except ProviderError as error:
            raise self._failed(error, stop) from None
        except (BudgetSpent, Fault) as cause:
            raise self._halt(cause, stop) from None
        except RecursionError:
            raise GatewayError(400, "the body is nested too deeply") from None
        except Exception as error:  # Our own bug must be a Fault, or it would be blamed on the agent.
            raise self._halt(Fault(f"the gateway failed: {error!r}"), stop) from None
        finally:
            with self._lock:
                self._idle_since = time.monotonic()
                self._in_flight -= 1
                self._lock.notify_all()

    def _answer(self, format: WireFormat, wire: Wire, stop: CancelToken) -> bytes | None:
        passed_on = False

        def pass_on(events: bytes, ending: bool) -> None:
            nonlocal passed_on
            passed_on = True
            wire.pass_on(events, ending)

        if not format.embeds:
            self._check_format(wire.format, stop)
        elif not self._profile.router:
            raise GatewayError(404, f"POST {wire.path} is not served")
        request = self._read(format, replace(wire, pass_on=pass_on))
        reply = self._ask(format, request, stop)
        if passed_on:
            return None
        response = reply.response or format.render_response(reply, wire.body, request.revision)
        if format.wants_stream(wire):
            return b"".join(format.render_stream(response, wire.body))
        return format.render_whole(response, wire)

    def _check_format(self, asked: str, stop: CancelToken) -> None:
        """Reject a request in the wrong format. The agent goes on, since some then try another."""
        with self._lock:
            if self._profile.wire is None or self._profile.wire == asked:
                self._spoke_format = True
                return
            cause = self._wrong_format = mismatch("the agent", [asked], self._profile.wire)
            self._wrong_format_requests += 1
            gives_up = self._wrong_format_requests >= MOST_FAILURES_IN_A_ROW
        if gives_up and (fault := self._misconfiguration()):
            raise self._halt(fault, stop)
        raise GatewayError(400, cause)

    def _misconfiguration(self) -> Fault | None:
        """A Fault if the agent used only wrong formats. One stray request must not excuse a failure."""
        return Fault(self._wrong_format) if self._wrong_format and not self._spoke_format else None

    def _escape(self) -> Fault | None:
        """A Fault if the agent did its work on other models, so that the trial says nothing of the run's."""
        router = self._profile.router
        return Fault(router.escape) if router and router.escape and not self._profile.is_side else None

    def _read(self, format: WireFormat, wire: Wire) -> Request:
        try:
            messages, tools = list(format.messages(wire.body)), format.tools(wire.body)
            web_tool = self._profile.offline and format.web_tool(wire.body)
            # The only tool, if it must be called, is how many libraries ask for a typed reply.
            choice = format.tool_choice(wire.body) if len(tools) == 1 else "auto"
            schema = format.reply_schema(wire.body) if choice == "auto" else tools[0].parameters
        except SHAPE_ERRORS as error:
            raise GatewayError(400, f"the request is not in this path's format ({error!r})") from None
        if web_tool:
            raise GatewayError(400, f'`{web_tool}` reaches the web; leave it out, or set `network = "allow"`')
        if not messages or messages[0].role != "system":
            messages.insert(0, Message("system"))
        is_side, cannot_work = self._profile.is_side, not tools or choice != "auto"
        with self._lock:
            self._served += 1
            if router := self._profile.router:
                named = choice == "named" and not any(message.calls for message in messages)
                bare = not (schema or self._has_tools) and self.prompts.is_one_of(messages)
                router.route(wire, has_tools=bool(tools) and not named, is_the_prompt=bare)
            request = Request(messages, tools, revision=self._served, wire=wire)
            if is_side:  # Only a script needs the schema. A recording has it among the request's settings.
                request.schema = schema
            if format.embeds:
                request.lane = "embedding"
            elif (not tools and self._has_tools) or (is_side and cannot_work and is_side(request)):
                request.lane = "side"
            else:
                self._has_tools |= bool(tools)
                request.messages = self._transcript.read(messages)
                self._profile.watch(messages, tools)
            if is_side and not format.embeds:
                self.prompts.read(request)
            return request

    def _ask(self, format: WireFormat, request: Request, stop: CancelToken) -> Reply:
        try:
            reply = wait_out_throttling(self._meter, request, stop)
        except ProviderError as error:
            if error.kind != "cancelled":
                self._last_outage = outage = error if error.kind == "transient" else None
                if request.lane == "main":
                    self._outage = outage
            if error.kind == "fatal" and request.wire and request.wire.model:
                raise self._other_model_failed(request.wire, error) from None
            raise
        if request.lane == "main" and reply.response is None:
            reply = replace(reply, message=self._profile.translate(reply.message, request))
        with self._lock:
            self._failures, self._last_outage = 0, None
            if self._profile.is_side and not format.embeds:
                self.prompts.read_reply(request, reply.message)
            if request.lane == "main":
                self._transcript.add(reply, format.hosted_calls(reply.response or {}))
                self._outage, self.last_refusal, self.final_text = None, None, reply.message.text
        return reply

    def _other_model_failed(self, wire: Wire, error: ProviderError) -> GatewayError:
        """The agent goes on, since it may do without that model. The provider's words may quote a key."""
        cause = f"the model `{wire.model}` cannot be used"
        table = f'`models = {{ "{wire.asked_as or wire.model}" = "NAME" }}`'
        self._unusable = Fault(f"{cause} ({error}); to have another serve it, give the agent {table}")
        return GatewayError(404 if error.status == 404 else 403, cause)

    def _failed(self, error: ProviderError, stop: CancelToken) -> GatewayError:
        if error.kind in ("fatal", "mismatch"):
            return self._halt(error, stop)
        with self._lock:
            failures = self._failures = self._failures + 1 if error.kind == "transient" else 0
        if failures >= MOST_FAILURES_IN_A_ROW:
            return self._halt(
                ProviderError(f"{error} (gave up after {failures} attempts)", "transient"), stop
            )
        return GatewayError.from_provider(error)

    def _halt(self, cause: Exception, stop: CancelToken) -> GatewayError:
        with self._lock:
            self._stop_cause = self._stop_cause or cause
        stop.cancel("budget")
        # A provider's account of a bad key may quote part of it.
        return GatewayError(
            403, "the model cannot be used" if isinstance(cause, ProviderError) else str(cause)
        )
