"""Have a real model solve the shipped suite `real_model`, under llama.cpp, and replay what it did.

The built-in agent goes through each provider that llama.cpp serves, and the example agent through the
gateway. The tokens that the reports give must equal those that the server counts for itself.
Needs micromamba. All that it installs or downloads goes under .tools/llama.
"""

import argparse
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
TOOLS = SCRIPTS.parent / ".tools/llama"
SERVER = TOOLS / "env/bin/llama-server"
WEIGHTS = TOOLS / "smollm2-1.7b-q8.gguf"
KEY = secrets.token_hex(16)
SUITES = SCRIPTS.parent / "eval/suites"
MODEL = "SmolLM2-1.7B-Instruct"
SETTINGS = f"""\
[models."{MODEL}"]
input_mtok = 0
output_mtok = 0
context_window = 8192
max_output_tokens = 300

[agents.example]
root = "agent"
command = ["python3", "{{root}}/main.py"]
wire = ["openai-chat"]
"""
# Each agent and provider. The first is the one whose recording is shipped.
RUNS = [
    ("builtin", "openai-chat"),
    ("builtin", "anthropic"),
    ("builtin", "openai"),
    ("example", "openai-chat"),
]


def run(*argv):
    subprocess.run([str(part) for part in argv], check=True)


def install():
    if not SERVER.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is not on PATH; install it, and this check installs the rest")
        channel = ["--override-channels", "-c", "conda-forge"]
        run("micromamba", "create", "-y", "-q", "-p", TOOLS / "env", *channel, "llama.cpp=*=cpu*")
    if not WEIGHTS.exists():
        python = TOOLS / "converter/bin/python"
        run(sys.executable, "-m", "venv", TOOLS / "converter")
        run(python, "-m", "pip", "install", "-q", "gguf==0.19.0", "huggingface_hub==2.8.0")
        run(python, SCRIPTS / "smollm_to_gguf.py", TOOLS / "model", WEIGHTS)


def get(url):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {KEY}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
        return answer.read().decode()


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 8192 -np 1 --temp 0 --jinja --metrics"
    command = [
        SERVER,
        "-m",
        WEIGHTS,
        "--chat-template-file",
        SCRIPTS / "smollm_tools.jinja",
        *options.split(),
    ]
    log = TOOLS / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not is_ready(url):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"llama-server did not start; see {log}")
            time.sleep(0.2)
        yield url
    finally:
        server.kill()
        server.wait()


def is_ready(url):
    try:
        get(f"{url}/health")
    except OSError:
        return False
    return True


def server_counts(url):
    """Prompt tokens that the server had to compute, and tokens that it generated, since it started."""
    values = dict(line.split() for line in get(f"{url}/metrics").splitlines() if not line.startswith("#"))
    return [int(float(values[f"llamacpp:{name}_total"])) for name in ("prompt_tokens", "tokens_predicted")]


def evaluate(folder, *flags, **variables):
    """Run the suite in a bare environment, whose `python3` has the openai package."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"PATH": path, "HOME": str(folder), **variables}
    command = [sys.executable, "-m", "bonsai_eval", "eval", "--json", *flags]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(flags)}: the run exited with {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout)


def check(agent, provider, url, folder):
    """Print what was seen, and return what is wrong with it."""
    name = f"{agent}-{provider}"
    server = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
    server |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
    who = ["--suite", "real_model" if agent == "builtin" else "any_agent.toml", "--agent", agent]
    flags = f"--mode live --provider {provider} --model {MODEL} --record {name}"
    before = server_counts(url)
    live = evaluate(folder, *who, *flags.split(), **server)
    computed, generated = (now - then for now, then in zip(server_counts(url), before, strict=True))
    replayed = evaluate(folder, *who, "--mode", "replay", "--replay-dir", name)
    usage, (trial,) = live["usage"], live["tasks"]
    print(f"{name}: {trial['outcome']}, {usage}; the server computed {computed} and generated {generated}")
    print(f"  {trial['output'] or trial['reasons']!r}", flush=True)
    prompt, completion, cached = (
        usage[f"{kind}_tokens"] or 0 for kind in ("prompt", "completion", "cache_read")
    )
    expectations = {
        "the task is solved": trial["passed"],
        "uncached prompt tokens equal the server's": prompt - cached == computed > 0,
        "completion tokens equal the server's": completion == generated > 0,
        "the second turn reads the cache": cached > 0,
        "the replay passes, with the same usage": replayed["tasks"][0]["passed"]
        and replayed["usage"] == usage,
    }
    return [f"{name}: not true that {claim}" for claim, holds in expectations.items() if not holds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ship", action="store_true", help="replace the shipped recording, if all is well")
    arguments = parser.parse_args()
    install()
    with serving() as url, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bonsai.toml").write_text(SETTINGS)
        shutil.copytree(SCRIPTS.parent / "examples/openai-agent/agent", folder / "agent")
        shutil.copytree(SUITES / "fixtures/notes", folder / "fixtures/notes")
        suite = (SUITES / "real_model.toml").read_text()
        (folder / "any_agent.toml").write_text(suite.replace('profile = "smol"', ""))  # A built-in setting.
        if faults := [fault for agent, provider in RUNS for fault in check(agent, provider, url, folder)]:
            sys.exit("\n".join(faults))
        if arguments.ship:
            shutil.copytree(folder / "-".join(RUNS[0]), SUITES / "recordings", dirs_exist_ok=True)
    print("Every run solved the task, agrees with the server, and replays.")


if __name__ == "__main__":
    main()
