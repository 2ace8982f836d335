"""Replaying what real test runners and tools print, and requests that race."""

import pytest

from bonsai_eval.core.messages import Usage
from tests.support.agent_programs import environment_for
from tests.support.model_server import Answer, ModelServer
from tests.support.outside import puppet
from tests.support.programs import require
from tests.support.project import call, task
from tests.support.recording import REPLAY, by_prompt, record

pytestmark = pytest.mark.full

FILES = {
    "test_a.py": """import datetime, os, tempfile, threading, unittest
from unittest.mock import Mock

class T(unittest.TestCase):
    def test_mock(self):
        self.assertEqual(Mock().total(), 1204)
    def test_folder(self):
        self.assertEqual(tempfile.mkdtemp(prefix="build-"), None)
    def test_now(self):
        self.assertIsNone((threading.current_thread(), datetime.datetime.now()))

def test_cut_short(tmp_path):
    assert [Mock(), Mock(), object(), object()] == [object(), Mock()]
""",
    "go.mod": "module m\ngo 1.20\n",
    "a_test.go": """package m
import "testing"
func TestA(t *testing.T) { t.Log(t.TempDir()); var p *int; t.Log(*p) }
func BenchmarkA(b *testing.B) { for i := 0; i < b.N; i++ {} }
""",
    "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "".join(
        f"#[test] fn t{n}() {{ std::thread::sleep(std::time::Duration::from_micros(std::time::UNIX_EPOCH"
        f'.elapsed().unwrap().subsec_nanos() as u64 % 9973)); assert!({n} % 2 == 0, "1204"); }}\n'
        for n in range(8)
    ),
    "package.json": "{}",
    "a.test.js": """const t = globalThis.test || require("node:test");
t("a", () => { throw new Error(require("fs").mkdtempSync("/tmp/x-")); });
t("b", () => { for (const end = Date.now() + 3 * Math.random(); Date.now() < end; ); });
""",
    "size.txt": "limit = 1048576000\n",
    "sum.txt": "1204\n",
}
GIT = """git init -q /tmp/r && cd /tmp/r && git config user.name a && git config user.email a@example.com
for n in $(seq 40); do echo $n > a; git add a; git commit -m "number $n"; done; echo b > a; git stash
git stash pop; git log --oneline --graph; git log -2 --format='%h %ar'; git rev-parse HEAD; git blame a
git branch -v; git reflog; git reset --hard; git checkout HEAD~; git status; git checkout -"""
SAME = {
    "pytest": "python -m pytest -p no:cacheprovider --durations=3 test_a.py",
    "unittest": "python -m unittest",
    "timeit": "python -m timeit -n 50 -r 1 'sorted(range(999))'",
    "go": "go test; go test -run none -bench . -benchtime 1ms; go test -run none .",
    "cargo": "cargo test --lib -- --test-threads 8",
    "node": "node --test a.test.js; node --test --test-reporter tap a.test.js",
    "jest": "jest --verbose",
    "git": GIT,
    "files": "touch new; ls -l; stat new; mktemp; mktemp -d -t build.XXXXXX",
    "clock": "date; date +%s; date +%s%3N; date -Ins; date -R; time sleep 0.01",
}
CHANGED = {
    "changed_test": "python -m unittest -k mock; cat sum.txt",
    "changed_number": "git status -s; cat size.txt",
    "changed_checksum": "sha1sum sum.txt",
    "changed_order": "cat order.txt",
}


def test_only_a_real_change_is_a_difference(project):
    for program in ("bwrap", "go", "cargo", "node", "jest"):
        require(program)
    for name, text in {**FILES, "order.txt": "a\nb\n"}.items():
        project.write(f"fixture/{name}", text)
    commands = SAME | CHANGED
    server = by_prompt(
        {id: [Answer(calls=[call("bash", command=line)]), Answer("Done")] for id, line in commands.items()}
    )
    tasks = [task(id, prompt=f"[[{id}]]", mock=None, autonomy="yolo") for id in commands]
    assert set(record(project, server, *tasks).outcomes.values()) == {"passed"}
    heard = " ".join(request.text for request in server.requests)
    for words in ("4 failed", "ns/op", "4 passed; 4 failed", "# fail 1", "Tests:", "HEAD detached"):
        assert words in heard
    for name, text in {
        "size.txt": "limit = 2097152000\n",
        "sum.txt": "1203\n",
        "order.txt": "b\na\n",
    }.items():
        project.write(f"fixture/{name}", text)
    trials = project.run(*tasks, flags=REPLAY).trials
    assert {id: trials[id]["reasons"] for id in SAME} == {id: [] for id in SAME}
    assert all("differs" in trials[id]["reasons"][0] for id in CHANGED)


def test_codexs_scripts_replay(project):
    code = 'text(await tools.exec_command({cmd: "git log --oneline; echo; date; mktemp; date +%s"}))'
    tool = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "exec", "input": code}
    done = {"type": "response.output_item.done", "output_index": 0, "item": tool}
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    end = {
        "type": "response.completed",
        "response": {"id": "r", "status": "completed", "output": [tool], "usage": usage},
    }
    server = ModelServer(Answer(events=[done, end]), Answer("Done", usage=Usage(9, 9, 0, 0, 0)))
    keys = {"agent": "codex", "env": environment_for("codex")}
    live = record(project, server, task(mock=None), provider="openai", model="gpt-6.2-sol", **keys)
    assert live.trial["reasons"] == [] and "chunk_id" in server.requests[-1].text
    assert project.run(task(mock=None), flags=REPLAY, **keys).trial["reasons"] == []


# Like claude-agent-sdk, it asks for a title while it starts work, and does not wait for the answer.
RACER = """
import json, os, threading, time, urllib.request

def ask(name, delay, **more):
    time.sleep(delay)
    messages = [{"role": "system", "content": name}, {"role": "user", "content": "Do the work."}]
    body = json.dumps({"stream": True, "messages": messages, **more}).encode()
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
    urllib.request.urlopen(urllib.request.Request(url, body, {"x-api-key": key})).read()

title, work = map(float, open("delays.txt").read().split())
threading.Thread(target=ask, args=("title", title), daemon=True).start()
ask("work", work, tools=[{"type": "function", "function": {"name": "x", "parameters": {"type": "object"}}}])
print("Done")
"""


def test_a_side_request_may_come_late_but_must_come(project):
    require("bwrap")
    project.write("agent/main.py", RACER)
    delays = {"late": "1 0", "never": "600 0"}
    for id in delays:
        project.write(f"{id}/delays.txt", "0 1")
    tasks = [task(id, fixture=id) for id in delays]
    keys = {"agent": "mine", "agents": {"mine": puppet()}}
    live = record(project, ModelServer(Answer("Done")), *tasks, provider="openai-chat", **keys)
    assert [trial["reasons"] for trial in live.trials.values()] == [[], []]
    for id, text in delays.items():
        project.write(f"{id}/delays.txt", text)
    trials = project.run(*tasks, flags=REPLAY, **keys).trials
    assert trials["late"]["reasons"] == []
    assert "was never made" in trials["never"]["reasons"][0]
