"""What a Go trial costs, against `go test` by hand after an edit. Prints one JSON object.

Both are measured in CPU seconds and in wall time, warm. A trial's cost is the slope between a short run and
a longer one, so it leaves out what a run pays once.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 6
FILES = {
    "fixture/go.mod": "module example.test/sum\n\ngo 1.21\n",
    "fixture/sum.go": "package sum\n\nfunc Sum(a, b int) int { return a + b }\n",
    "fixture/sum_test.go": """package sum

import "testing"

func TestSum(t *testing.T) {
	if Sum(1, 2) != 3 {
		t.Fatal("wrong")
	}
}
""",
    "suite.toml": """id = "go"
seed = 1

[[tasks]]
id = "sum"
fixture = "fixture"
prompt = "Leave it as it is."
mock = {}
graders = [{ type = "test-pass", command = "go test ./...", timeout_secs = 600 }]
""",
}


def cost(argv: list[str], folder: Path, **env: str) -> tuple[float, float]:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu, wall = used(), time.monotonic()
    subprocess.run(argv, cwd=folder, env=os.environ | env, check=True, capture_output=True)
    return used() - cpu, time.monotonic() - wall


def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as temp:
        root = Path(temp)
        (root / "fixture").mkdir()
        for name, text in FILES.items():
            (root / name).write_text(text)
        by_hand = []
        for number in range(TRIALS + 1):
            (root / "fixture/edit.go").write_text(f"package sum\n\nconst Edit = {number}\n")
            by_hand.append(cost(["go", "test", "./..."], root / "fixture"))
        run = [python, "-m", "bonsai_eval", "eval", "--suite", "suite.toml", "--jobs", "1"]
        run += ["--fail-on-task-failure", "--repetitions"]
        _, short, long = (cost([*run, str(count)], root) for count in (1, 1, 1 + TRIALS))
    figures = {}
    for index, clock in enumerate(("cpu", "wall")):
        hand = sum(each[index] for each in by_hand[1:]) / TRIALS
        trial = (long[index] - short[index]) / TRIALS
        figures[clock] = {
            "by_hand": round(hand, 2),
            "trial": round(trial, 2),
            "ratio": round(trial / hand, 1),
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else sys.executable)  # Another Python measures its own bonsai.
