"""Run a small suite live against llama.cpp, through each of the three providers.

The model is too small to call tools, so this checks the wire and the usage, and no task's solution.
The tokens that the reports give must equal those that the server counts for itself.
Needs micromamba. All that it installs or downloads goes under .tools/llama.
"""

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
WEIGHTS = TOOLS / "smollm2-135m-q8.gguf"
KEY = secrets.token_hex(16)

SETTINGS = """\
[models.smollm2]
input_mtok = 1
output_mtok = 2
context_window = 8192
max_output_tokens = 300
"""
SUITE = """\
id = "llama"
seed = 1

[[tasks]]
id = "capital"
fixture = "fixture"
prompt = "What is the capital of France? Answer in one short sentence."
graders = [{ type = "assertion", contains = ["Paris"] }]

[[tasks]]
id = "capital_again"
fixture = "fixture"
prompt = "What is the capital of Italy? Answer in one short sentence."
graders = [{ type = "assertion", contains = ["Rome"] }]
"""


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
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 8192 -np 1 -t 1 --temp 0 --jinja --metrics"
    log = TOOLS / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen([SERVER, "-m", WEIGHTS, *options.split()], stdout=output, stderr=output)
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


def evaluate(provider, url, folder):
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", "OPENAI_"))
    }
    env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "BONSAI_HOME": folder}
    env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    flags = f"eval --suite suite.toml --json --jobs 1 --mode live --provider {provider} --model smollm2"
    command = [sys.executable, "-m", "bonsai_eval", *flags.split(), *sys.argv[1:]]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{provider}: the run exited with {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout)


def check(provider, url, folder):
    """Print what was seen, and return what is wrong with it."""
    before = server_counts(url)
    report = evaluate(provider, url, folder)
    computed, generated = (now - then for now, then in zip(server_counts(url), before, strict=True))
    usage = report["usage"]
    print(f"{provider}: {usage}; the server computed {computed} and generated {generated}")
    for trial in report["tasks"]:
        print(f"  {trial['id']}: {trial['outcome']}: {trial['output'][:80]!r}")
    prompt, completion, cached = (
        usage[f"{kind}_tokens"] or 0 for kind in ("prompt", "completion", "cache_read")
    )
    expectations = {
        "every trial has a reply": all(trial["output"] for trial in report["tasks"]),
        "uncached prompt tokens equal the server's": prompt - cached == computed > 0,
        "completion tokens equal the server's": completion == generated > 0,
        "the second task reads the cache": cached > 0,
        "the cost follows the saved prices": usage["cost_micros"] == prompt + 2 * completion,
    }
    return [f"{provider}: not true that {claim}" for claim, holds in expectations.items() if not holds]


def main():
    install()
    with serving() as url, tempfile.TemporaryDirectory() as folder:
        Path(folder, "fixture").mkdir()
        for name, text in {"bonsai.toml": SETTINGS, "suite.toml": SUITE, "fixture/notes.txt": "\n"}.items():
            Path(folder, name).write_text(text)
        faults = [
            fault for name in ("anthropic", "openai", "openai-chat") for fault in check(name, url, folder)
        ]
    if faults:
        sys.exit("\n".join(faults))
    print("All three providers agree with the server.")


if __name__ == "__main__":
    main()
