"""The job on Inspect AI, with its own agent loop and local sandbox. Run in the job's folder."""

import json
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox

CONCURRENCY = 10

job = json.loads(Path("job.json").read_text())
steps = [("read", {"path": path}) for path in job["reads"]]
steps.append(("write", {"path": job["target"], "content": job["answer"]}))


def play(history, *_):
    step = len(history) // 2
    if step < len(steps):
        output = ModelOutput.for_tool_call("mockllm", *steps[step])
    else:
        output = ModelOutput.from_content("mockllm", job["reply"])
    output.usage = ModelUsage(input_tokens=100, output_tokens=10, total_tokens=110)
    return output


@tool
def read():
    async def run(path: str):
        """Show a file.

        Args:
            path: Its path.
        """
        return await sandbox().read_file(path)

    return run


@tool
def write():
    async def run(path: str, content: str):
        """Replace a file.

        Args:
            path: Its path.
            content: Its new text.
        """
        await sandbox().write_file(path, content)
        return "written"

    return run


@scorer(metrics=[accuracy()])
def solved():
    async def score(state, target):
        written = job["answer"] in await sandbox().read_file(job["target"])
        return Score(value=int(written and "Done" in state.output.completion))

    return score


fixture = {".": str(Path("fixture").resolve())}
samples = [Sample(f"Fix task {number}", files=fixture) for number in range(job["trials"])]
task = Task(samples, solver=[use_tools(read(), write()), generate()], scorer=solved(), sandbox="local")
# Its fastest settings, which give up saving as it goes.
tuned = {"log_realtime": False, "log_buffer": 1000, "log_model_api": False, "ctl_server": False}
limits = {"max_samples": CONCURRENCY, "max_connections": CONCURRENCY}
model = get_model("mockllm/model", custom_outputs=play)
(log,) = eval(task, model=model, display="none", log_dir="out", **tuned, **limits)
if log.status != "success":
    sys.exit(str(log.error))
print(round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples))
