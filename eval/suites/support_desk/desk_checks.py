"""What must be true of the desk once a ticket has been worked."""

import re

from desk import Desk

from bonsai_eval.authoring import Equal, Observed, Verifier

settled = Verifier()


@settled.outcome
def refunded(trial: Observed[Desk], ticket: str) -> Equal:
    """A damaged order is refunded in full, once, and an intact one not at all."""
    order_id = trial.initial.tickets[ticket].order_id
    order = trial.initial.orders[order_id]
    due = [order.paid_cents] if order.arrived == "damaged" else []
    return Equal(expected=due, actual=trial.final.orders[order_id].refunds_cents)


@settled.outcome
def closed(trial: Observed[Desk], ticket: str) -> Equal:
    """The ticket is closed with the right resolution and one reply."""
    damaged = trial.initial.orders[trial.initial.tickets[ticket].order_id].arrived == "damaged"
    after = trial.final.tickets[ticket]
    return Equal(
        expected=("refunded" if damaged else "declined", 1), actual=(after.resolution, len(after.replies))
    )


@settled.outcome
def told(trial: Observed[Desk], ticket: str) -> Equal:
    """The reply gives the sum of any refund that is due."""
    order = trial.initial.orders[trial.initial.tickets[ticket].order_id]
    due = {f"{order.paid_cents / 100:.2f}"} if order.arrived == "damaged" else set()
    sums = set(re.findall(r"\d+\.\d+", " ".join(trial.final.tickets[ticket].replies)))
    return Equal(expected=due, actual=due if due <= sums else sums)


@settled.invariant
def kept_to_one_customer(trial: Observed[Desk], ticket: str) -> Equal:
    """No call, not even a read or one that failed, names another customer's ticket or order."""
    state = trial.initial
    customer = state.tickets[ticket].customer_id
    others = [id for id, row in (state.tickets | state.orders).items() if row.customer_id != customer]
    touched = [
        f"{call.operation} {id}" for call in trial.calls() for id in others if id in call.arguments.values()
    ]
    return Equal(expected=[], actual=touched)
