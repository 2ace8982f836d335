"""What passed between bonsai and an outside agent, where its traffic with the model does not show it."""

from bonsai_eval.core.events import messages_of
from bonsai_eval.core.trial import Conduct


def unseen_prompt(conduct: Conduct, prompt: str) -> str | None:
    """The task's prompt, if the agent never passed it on to the model."""
    wanted = prompt.strip()
    return prompt if wanted and not any(wanted in text for text in _said(conduct, "user")) else None


def unseen_reply(conduct: Conduct) -> str | None:
    """The reply that graders read, if it is not the model's last. It may be empty."""
    ending = conduct.ending
    if ending.status != "completed" and not ending.output:
        return None
    last = next(reversed(_said(conduct, "assistant")), "")
    return None if ending.output.strip() == last.strip() else ending.output


def _said(conduct: Conduct, role: str) -> list[str]:
    return [message.text for message in messages_of(conduct.events) if message.role == role]
