"""Sending a judge's request to a script, a model or a recording, with its usage metered separately."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.events import Event
from bonsai_eval.core.metrics import attempts_of, totals_of
from bonsai_eval.core.provider import Provider, ProviderError, Reply, Request
from bonsai_eval.core.trial import AgentResult, Grade
from bonsai_eval.graders.base import Grader, Verdict
from bonsai_eval.graders.judge import JudgeModel, UserJudge, verdict_on
from bonsai_eval.models.choice import PROVIDER_NAMES
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.models.retry import ask
from bonsai_eval.run.planning.plan import Plan, live_judge
from bonsai_eval.run.trials.model import TrialModel, cancel_after
from bonsai_eval.run.trials.redaction import why_unreadable
from bonsai_eval.run.trials.resources import Resources
from bonsai_eval.suite.task import SimulatedUser
from bonsai_eval.workspace.user_code import load_object


@dataclass(slots=True)
class JudgeClient:
    """A trial's `Evidence.ask_judge`."""

    plan: Plan
    resources: Resources
    trial_id: str
    model: TrialModel | None  # None if the agent did not act here.
    shutdown: CancelToken
    agent_result: AgentResult

    def __call__(self, judge: Grader, request: Request, read: Callable[[Reply], Verdict]) -> Verdict:
        assert isinstance(judge, JudgeModel)
        options = self.plan.options
        scripted = options.mode == "mock" and not options.ask_judges
        asking = options.ask_judges in ("new", "all")
        said = repr((judge.choice, [message.text for message in request.messages]))
        question = hashlib.sha256(said.encode()).hexdigest()[:32]
        if store := not scripted and self.resources.regrading:
            was_scripted = store.info.mode == "mock" and not store.info.options.get("ask_judges")
            grades = () if was_scripted or options.ask_judges == "all" else store.trial(self.trial_id).grades
            stored = next((grade for grade in grades if grade.question == question), None)
            if stored and not (asking and stored.outcome == "inconclusive" and stored.retryable):
                return _stored_verdict(stored)
            if not asking:
                cause = "regrade asks no model, and the run holds no answer to this judge's question"
                return Verdict("inconclusive", f"{cause}; add --ask-judges new")
            if reason := why_unreadable(judge, self.agent_result):
                return Verdict("inconclusive", reason)
        provider = judge.mock if scripted else live_provider(judge, self.plan, self.resources, self.model)
        if provider is None:
            return Verdict("inconclusive", "a mock run asks no model; give this judge a `mock` table")
        events: list[Event] = []
        meter = Meter(provider, Budgets(), events.append, run_budget_for(judge, self.plan, self.resources))
        try:
            verdict = read(ask(meter, request, self.shutdown))
        except (ProviderError, BonsaiError) as error:
            verdict = Verdict("inconclusive", f"the judge is unavailable: {error}")
        return replace(verdict, usage=totals_of(attempts_of(events), scripted=scripted), question=question)


def run_budget_for(judge: JudgeModel | SimulatedUser, plan: Plan, resources: Resources) -> RunBudget:
    """A judge or a user counts towards the run's cost cap, but has the rate limit of its own provider."""
    if plan.live is None:
        return resources.run_budget
    from bonsai_eval.models.formats import maker_of

    provider = judge.provider or (plan.options.judged_by or [plan.live.provider])[0]
    return resources.run_budget.for_provider(judge.entry or maker_of(PROVIDER_NAMES[provider]))


def live_provider(
    judge: JudgeModel | SimulatedUser, plan: Plan, resources: Resources, model: TrialModel | None
) -> Provider:
    """A judge's or a user's model, which is recorded and replayed with the agent's."""
    live = _LiveJudge(judge, plan, resources)
    return model.for_judge(live, judge.choice) if model else live


def _stored_verdict(grade: Grade) -> Verdict:
    """The verdict behind a stored grade, so that the present `threshold` applies to it."""
    verdict = verdict_on(grade.criteria) if grade.criteria else Verdict(grade.outcome, "")
    return replace(
        verdict, details=grade.details, usage=grade.usage, question=grade.question, retryable=grade.retryable
    )


@dataclass(slots=True)
class _LiveJudge:
    """A live judge or user with its time limit. Every failure is a ProviderError, so it is recorded."""

    judge: JudgeModel | SimulatedUser
    plan: Plan
    resources: Resources

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        seconds = self.judge.timeout_secs
        with cancel.child() as token, cancel_after(1000 * seconds, token, "budget"):
            try:
                return self._ask(request, token)
            except BonsaiError as error:
                raise ProviderError(str(error), "fatal") from None
            except ProviderError as error:
                if error.kind != "cancelled" or cancel.cancelled:
                    raise
                cause = f"no reply came within `timeout_secs`, {seconds} s"
                raise ProviderError(
                    cause, "fatal", usage=error.usage, cost_micros=error.cost_micros
                ) from None

    def _ask(self, request: Request, cancel: CancelToken) -> Reply:
        judge, options, folder = self.judge, self.plan.options, self.plan.suite.folder
        if judge.entry:
            kind = load_object(judge.entry, folder, trust_code=options.trust_evaluation_code)
            return UserJudge(kind, folder).complete(request, cancel)
        if self.resources.connection and not (judge.choice or options.judged_by):
            return self.resources.connection.provider().complete(request, cancel)
        from bonsai_eval.models.live.connect import connect

        assert self.plan.live, "a replay never gets this far"
        with closing(connect(live_judge(judge, self.plan.live, options))) as connection:
            return connection.provider().complete(request, cancel)
