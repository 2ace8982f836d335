"""Which live model a judge uses, and what would keep it from judging."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.graders.judge_model import JudgeModel
from bonsai_eval.providers.live.model import PROVIDER_NAMES, LiveModel
from bonsai_eval.run.planning.options import RunOptions
from bonsai_eval.suite.task import Task


def live_judge(judge: JudgeModel, agent: LiveModel, options: RunOptions) -> LiveModel:
    """What the judge leaves open is as for the agent, as far as they share a provider and a model."""
    from bonsai_eval.settings.choose import choose_model
    from bonsai_eval.settings.load import load_settings

    provider = PROVIDER_NAMES[judge.provider or agent.provider]
    model = judge.model or (agent.model if provider == agent.provider else None)
    effort = judge.effort or (agent.effort if model == agent.model else "default")
    return choose_model(load_settings(Path(options.cwd)), provider=provider, model=model, effort=effort)


def judge_obstacles(tasks: Sequence[Task], agent: LiveModel, options: RunOptions) -> Iterator[str]:
    """Found before the run, so that no trial is paid for in vain."""
    judges = {
        repr(judge.choice): (task.id, judge)
        for task in reversed(tasks)
        for judge in task.graders
        if isinstance(judge, JudgeModel) and judge.choice
    }
    for task_id, judge in judges.values():
        whose = f"the judge of task `{task_id}`"
        if judge.entry:
            if not options.trust_evaluation_code:
                yield f"{whose} is the Python `{judge.entry}`; read it, then pass --trust-evaluation-code"
            continue
        try:
            model = live_judge(judge, agent, options)
        except BonsaiError as error:
            yield f"{whose}: {str(error).replace('pass --model', 'give it a `model`')}"
            continue
        if options.max_cost is not None and not model.priced:
            yield unpriced("--max-cost", model, f", {whose},")


def unpriced(cap: str, model: LiveModel, role: str = "") -> str:
    return (
        f"{cap} cannot be enforced, because `{model.model}`{role} has no known price; "
        f'give `input_mtok` and `output_mtok` under [models."{model.model}"] in bonsai.toml'
    )
