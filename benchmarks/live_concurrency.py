"""Live trials at --jobs 100 against a loopback model that takes a second a turn, beside the ideal time."""

import os
import sys
import tempfile
import time
from pathlib import Path

from job import ANSWER, REPLY, TARGET, Job
from runners import BONSAI, measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.model_server import Answer, ModelServer, live_flags
from tests.support.project import call

JOB, JOBS, SECONDS_A_TURN = Job(500), 100, 1.0
AT_MOST = 1.15
TURNS = [
    Answer(calls=[call("read", path=TARGET)], delay=SECONDS_A_TURN),
    Answer(calls=[call("write", path=TARGET, content=ANSWER)], delay=SECONDS_A_TURN),
    Answer(REPLY, delay=SECONDS_A_TURN),
]


def run(provider: str) -> None:
    asked: list[float] = []

    def respond(request):
        asked.append(time.perf_counter())
        return TURNS[request.turn]

    with tempfile.TemporaryDirectory() as name, ModelServer(respond=respond) as server:
        folder = Path(name)
        JOB.lay_out(folder)
        command = [*BONSAI.command(), *live_flags(provider), "--jobs", str(JOBS)]
        os.sync()
        whole = measure(command, folder, server.env).seconds
        seconds = time.perf_counter() - asked[0]
        if (passed := BONSAI.passed(folder)) != JOB.trials:
            sys.exit(f"only {passed} trials passed")
    ideal = JOB.trials / JOBS * len(TURNS) * SECONDS_A_TURN
    ratio = seconds / ideal
    verdict = f"target at most {AT_MOST}x: {'met' if ratio <= AT_MOST else 'MISSED'}"
    print(f"{provider}: {ratio:.3f}x the ideal {ideal:.0f} s, start-up aside ({whole:.1f} s with); {verdict}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("anthropic", "openai", "openai-chat"):
        run(name)
