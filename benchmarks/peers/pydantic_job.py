"""The job on pydantic-evals, with pydantic-ai's agent loop. Run in the job's folder."""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic_ai import Agent, ModelResponse, RequestUsage, RunContext, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

CONCURRENCY = 32

job = json.loads(Path("job.json").read_text())
steps = [("read", {"path": path}) for path in job["reads"]]
steps.append(("write", {"path": job["target"], "content": job["answer"]}))


async def play(history, info):
    step = len(history) // 2
    part = ToolCallPart(*steps[step]) if step < len(steps) else TextPart(job["reply"])
    return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=10))


agent = Agent(FunctionModel(play), deps_type=Path)


@agent.tool
async def read(context: RunContext[Path], path: str) -> str:
    return (context.deps / path).read_text()


@agent.tool
async def write(context: RunContext[Path], path: str, content: str) -> str:
    return str((context.deps / path).write_text(content))


async def trial(prompt):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree("fixture", folder, dirs_exist_ok=True, copy_function=shutil.copy)
        run = await agent.run(prompt, deps=Path(folder), usage_limits=UsageLimits(request_limit=None))
        return {
            "reply": run.output,
            "file": Path(folder, job["target"]).read_text(),
            "log": run.all_messages(),
        }


@dataclass
class Solved(Evaluator):
    async def evaluate(self, ctx):
        return {"file": job["answer"] in ctx.output["file"], "reply": "Done" in ctx.output["reply"]}


cases = [Case(name=f"t{number}", inputs=f"Fix task {number}") for number in range(job["trials"])]
dataset = Dataset(name="job", cases=cases, evaluators=[Solved()])
report = dataset.evaluate_sync(trial, max_concurrency=CONCURRENCY, progress=False)
Path("out/report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
print(sum([result.value for result in case.assertions.values()] == [True, True] for case in report.cases))
