"""What passed between bonsai and an outside agent, where its traffic with the model does not show it."""

from bonsai_eval.core.events import messages_of
from bonsai_eval.core.trial import AgentResult


def unseen_prompt(agent_result: AgentResult, prompt: str) -> str | None:
    """The task's prompt, if the agent never passed it on to the model."""
    wanted = prompt.strip()
    return prompt if wanted and not any(wanted in text for text in _said(agent_result, "user")) else None


def unseen_reply(agent_result: AgentResult) -> str | None:
    """The reply that graders read, if it is not the model's last. It may be empty."""
    ending = agent_result.ending
    if ending.status != "completed" and not ending.output:
        return None
    last = next(reversed(_said(agent_result, "assistant")), "")
    return None if ending.output.strip() == last.strip() else ending.output


def _said(agent_result: AgentResult, role: str) -> list[str]:
    return [message.text for message in messages_of(agent_result.events) if message.role == role]
