import pytest

from bonsai_eval.graders.programs import lacking

INSTALLED = {"python3", "sh", "env", "timeout", "grep"}


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("python3 -m unittest", ""),
        ("cd x && FOO=1 BAR='a b' pytest -q", "pytest"),
        ("test -f a && [ -d b ] && echo ok; exit 0", ""),
        ("./check.sh && target/debug/app && $RUNNER x", ""),
        ("python3 build.py && /tmp/built", ""),
        ("/home/me/venv/bin/tool", "/home/me/venv/bin/tool"),
        ("pytest || python3 -m unittest", ""),
        ("pytest ||\n  python3 -m unittest", ""),
        ("python3 -m unittest || pytest", ""),
        ("pytest || nose", "nose pytest"),
        ("pytest || exit 1", "pytest"),
        ("pytest || { echo broken; exit 1; }", "pytest"),
        ("pytest || true; cargo test", "cargo"),
        ("! rg TODO", "rg"),
        ("(cd a; go test) 2>&1 | grep ok > log", "go"),
        ("env A=1 timeout 5 node x", "node"),
        ("sh -c 'cargo test'", "cargo"),
        ("echo 'a; b' \"c && d\" $(e; f) # g; h\n>out python3 \\\n  x", ""),
        ("command -v pytest", ""),
        ("PATH=bin:$PATH tool", ""),
        ("export PATH=bin; tool", ""),
        ("uv sync && . .venv/bin/activate && pytest", "uv"),
        ("if command -v a; then a; else b; fi", ""),
        ("check() { true; }; check", ""),
        ("ruby - <<EOF\nputs 1\nEOF", "ruby"),
        ("names=(one two); python3 x; (( n > 1 ))", ""),
        ("echo ${name:-a;b}", ""),
        ("echo 'unclosed", ""),
    ],
)
def test_what_a_command_lacks(command, missing):
    assert sorted(lacking(command, INSTALLED.__contains__)) == missing.split()
