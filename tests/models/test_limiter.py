import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from bonsai_eval.agents.base import ending_of
from bonsai_eval.core.budgets import Budgets
from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.messages import Message, Usage
from bonsai_eval.core.provider import ProviderError, Reply, Request
from bonsai_eval.models.limiter import Limiter
from bonsai_eval.models.meter import Meter, RunBudget
from bonsai_eval.models.retry import RETRIES, ask

HELLO = Reply(Message("assistant", "Hello"), "stop", Usage(10, 1), cost_micros=100)


class Model:
    """Answers the requests whose number `allows`, and throttles the rest."""

    def __init__(self, allows=lambda number: True, retry_after=0.0):
        self.allows, self.retry_after = allows, retry_after
        self.numbers, self.arrivals = itertools.count(), []

    def complete(self, request, cancel):
        self.arrivals.append(time.monotonic())
        if not self.allows(next(self.numbers)):
            raise ProviderError("HTTP 429", "transient", status=429, retry_after=self.retry_after)
        return HELLO


def trial(model, run_budget, cancel=None):
    events = []
    meter = Meter(model, Budgets(), events.append, run_budget)
    return ending_of(
        lambda token: ask(meter, Request([]), token).message.text, cancel or CancelToken()
    ), events


def trials(model, run_budget, number):
    with ThreadPoolExecutor(number) as pool:
        return [ending.status for ending, _ in pool.map(lambda _: trial(model, run_budget), range(number))]


@pytest.mark.parametrize(("limiter", "status"), [(Limiter(), "completed"), (None, "error")])
def test_throttling_by_a_provider_that_serves_the_run_costs_no_retries(limiter, status):
    model, run_budget = Model(lambda number: not 0 < number <= RETRIES + 1), RunBudget(limiter=limiter)
    trial(model, run_budget)
    ending, attempts = trial(model, run_budget)
    assert ending.status == status
    assert {attempt.turn for attempt in attempts} == {1}


def test_a_provider_that_only_ever_throttles_is_given_up_on():
    ending, attempts = trial(Model(lambda number: False), RunBudget(limiter=Limiter()))
    assert ending.fault and len(attempts) == RETRIES + 1


def test_one_trials_429_holds_the_others_back():
    model, run_budget = Model(lambda number: number > 0, retry_after=0.2), RunBudget(limiter=Limiter())
    with pytest.raises(ProviderError):
        Meter(model, Budgets(), [].append, run_budget).attempt(Request([]), CancelToken())
    assert trials(model, run_budget, 5) == ["completed"] * 5
    assert min(model.arrivals[1:]) >= model.arrivals[0] + 0.2


def test_a_crowd_gets_through_a_narrow_provider():
    lock, answered_at = threading.Lock(), [0.0]

    def allows(number):
        with lock:
            if free := time.monotonic() - answered_at[0] >= 0.01:
                answered_at[0] = time.monotonic()
            return free

    assert trials(Model(allows), RunBudget(limiter=Limiter()), 40) == ["completed"] * 40


def test_a_cap_spaces_requests_and_those_in_line_do_not_overshoot_the_cost_cap():
    model, started = Model(), time.monotonic()
    statuses = trials(model, RunBudget(300, limiter=Limiter(requests_per_minute=1200)), 10)
    assert statuses.count("completed") == len(model.arrivals) < 10
    assert model.arrivals[2] - started >= 2 * 0.05


def test_an_agent_that_retries_429s_for_ever_is_stopped_through_no_fault_of_its_own():
    model = Model(lambda number: False)
    meter = Meter(model, Budgets(max_provider_attempts=3), [].append, RunBudget())

    def insist(cancel):
        for _ in range(1000):
            with suppress(ProviderError):
                meter.attempt(Request([]), cancel)

    assert (ending_of(insist, CancelToken()).fault, len(model.arrivals)) == (True, 100)


def test_a_request_that_is_cancelled_in_line_is_no_attempt():
    model, run_budget, cancel = Model(), RunBudget(limiter=Limiter(requests_per_minute=1)), CancelToken()
    trial(model, run_budget)
    threading.Timer(0.05, cancel.cancel, ["budget"]).start()
    ending, attempts = trial(model, run_budget, cancel)
    assert (ending.status, attempts, len(model.arrivals)) == ("interrupted", [], 1)


def test_a_line_does_not_wait_its_turn_to_hear_of_the_cost_cap():
    class Slow(Model):
        def complete(self, request, cancel):
            time.sleep(0.05)
            return super().complete(request, cancel)

    cancel, run_budget = CancelToken(), RunBudget(100, limiter=Limiter(requests_per_minute=300))
    deadline = threading.Timer(10, cancel.cancel, ["budget"])
    deadline.start()
    with ThreadPoolExecutor(100) as pool:  # At a gap each, they would take 20 s.
        endings = [ending for ending, _ in pool.map(lambda _: trial(Slow(), run_budget, cancel), range(100))]
    deadline.cancel()
    assert {ending.status for ending in endings} == {"completed", "error"}


def test_a_judge_at_another_provider_has_its_own_pace_and_the_same_money():
    model, run_budget = Model(), RunBudget(200)
    run_budget.pace("anthropic", 1)
    assert run_budget.for_provider("anthropic").limiter is run_budget.limiter
    statuses = [
        trial(model, each)[0].status for each in (run_budget, *[run_budget.for_provider("openai")] * 2)
    ]
    assert statuses == ["completed", "completed", "error"]
    assert run_budget.take_unsaved() == [100, 100]


class Overloaded:
    def __init__(self, times):
        self.left = times

    def complete(self, request, cancel):
        self.left -= 1
        if self.left >= 0:
            raise ProviderError("HTTP 529", "transient", status=529)
        return HELLO


@pytest.mark.parametrize(("patience", "status", "sent"), [(60, "completed", 26), (0, "error", RETRIES + 1)])
def test_an_overload_is_waited_out_for_a_time(monkeypatch, patience, status, sent):
    monkeypatch.setattr("bonsai_eval.models.retry.FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr("bonsai_eval.models.meter.OVERLOAD_SECONDS", patience)
    ending, attempts = trial(Overloaded(25), RunBudget(limiter=Limiter()))
    assert (ending.status, ending.fault, len(attempts)) == (status, status == "error", sent)


@pytest.mark.parametrize(("answered", "closed"), [({2, 5}, False), ({2}, True)])
def test_only_set_up_errors_in_a_row_close_a_run(answered, closed):
    class Flaky:
        numbers = itertools.count()

        def complete(self, request, cancel):
            if next(self.numbers) in answered:
                return HELLO
            raise ProviderError("HTTP 401", "fatal", of_set_up=True)

    run_budget = RunBudget(limiter=Limiter())
    for _ in range(7):
        trial(Flaky(), run_budget)
    assert run_budget.closed_because == ("3 requests in a row were refused: HTTP 401" if closed else None)
