"""What a trial asks of any agent."""

from collections.abc import Callable
from typing import Protocol

from bonsai_eval.core.cancel import Cancelled, CancelToken
from bonsai_eval.core.errors import Fault
from bonsai_eval.core.messages import Message
from bonsai_eval.core.provider import ProviderError
from bonsai_eval.core.text import well_formed
from bonsai_eval.core.trial import Ending
from bonsai_eval.models.meter import BudgetSpent


class Agent(Protocol):
    def tell(self, message: Message) -> None:
        """Add a user message to the conversation."""
        ...

    def work(self, cancel: CancelToken) -> str:
        """Act until there is a final reply, and return it. May be called again to go on."""
        ...


class AgentFailed(Exception):
    """The agent cannot go on, through its own or its model's doing."""


def ending_of(work: Callable[[CancelToken], str], cancel: CancelToken) -> Ending:
    """Do the work, and say why it stopped. Raises Cancelled only if the whole run is shutting down."""
    try:
        return Ending("completed", work(cancel))
    except Cancelled:
        if cancel.reason == "shutdown":
            raise
        return Ending("interrupted")
    except BudgetSpent as spent:
        return Ending("error", error=str(spent), spent=spent.violation)
    except ProviderError as error:
        return Ending("error", error=well_formed(str(error)), fault=error.kind in ("transient", "fatal"))
    except (AgentFailed, Fault) as error:
        return Ending("error", error=well_formed(str(error)), fault=isinstance(error, Fault))
