import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.agents.permissions.levels import check_command

# Each line, under the lowest level that allows it. `⏎` stands for a newline. None of them is run.
LOWEST = {
    "ask": r"""
        ls -la && cat a.txt | head -5; echo "done $?"
        grep -rn 'rm -rf; $(x)' . 2>/dev/null || true
        grep -c $'\t' "a b.txt" "end$" # rm a
        git --no-pager -C sub log --oneline -5 && git diff --stat HEAD@{1} && git status --short
        git branch -a; git stash list; git config user.name; git remote -v
        find . -name '*.py' -not -path './.git/*' | xargs wc -l | sort -rn | uniq -c
        find . \( -name a -o -name b \) -exec grep -l x {} \;
        sed -n '10,20p;/^def [a-z]/,/^$/p' a.py | sed -e 's/a/b/g' -e 's|x|w|'
        awk -F: 'NR>5 || $2 {print $1}' a
        for f in *.py; do wc -l "$f"; done
        ls | while read -r name; do echo "${name%.py}"; done
        if [ -f a ]; then (cd d && ls); else { echo no; }; fi
        echo "$(ls `pwd`)"; diff <(sort a) <(sort b)
        cat <<'EOF'⏎$(rm a)⏎EOF⏎ls
        ls \⏎ -l
        sleep 1 & wait
        timeout 5 env LC_ALL=C /bin/ls
        bash -c 'ls | wc -l'
        python3 --version; command -v cargo; pip list; go version
    """,
    "conservative": """
        mkdir -p a/b && touch a/b/c && chmod +x check.sh
        ls > $TMPDIR/list
    """,
    "balanced": """
        cd x && pytest -q 2>&1 | tail -20
        python3 -m unittest discover -s tests -v
        PYTHONPATH=src python3.11 -B -m pytest -p no:cacheprovider -k 'a or b'
        .venv/bin/python -m mypy . && ruff check .
        cargo fmt --check && cargo +stable clippy -- -D warnings && cargo test --offline
        go vet ./... && go test -run TestA ./...
        npm test -- --watch=false; npm run build; npx tsc --noEmit
        node --experimental-strip-types --test a.test.ts
        make -j$(nproc) test
        CARGO_TARGET_DIR=out cargo nextest run; GOCACHE=$TMPDIR/go go test ./...
        bun test; deno test; dotnet build && dotnet test; swift test; bundle exec rspec; phpunit
        set -euo pipefail; sh check.sh; bash -x scripts/verify-all.sh; ./test_unit.sh
        .venv/bin/ls
    """,
    "auto-accept": r"""
        rm a.txt
        ls; \r"m" -rf build/*
        ls⏎/bin/rm a
        echo $(rm a)
        echo "`rm a`"
        cat <(rm a)
        x=$(rm a)
        ls # it's⏎rm a
        cat <<EOF⏎x⏎EOF⏎rm a
        env timeout 5 nice rm a
        sh -c 'rm a'
        cd d && mv a b && cp b c
        echo x > a
        echo x &>> a
        echo x >& a
        ls | tee a
        sed -i 's/a/b/' a
        find . -name '*.pyc' -delete
    """,
    "yolo": r"""
        rm ../a
        rm /a
        rm ~/a
        rm "$name"
        rm {a,../b}
        rm */a
        cd .. && rm a
        cd && rm a
        cd "$x" && touch a
        mv a ../a
        cp -t.. a
        echo x > ../a
        find .. -delete
        find -L . -delete
        find . -exec rm {} +
        find . -fprint a
        ls | xargs rm
        ls | xargs -I{} sh -c 'echo {}'
        ls | xargs env
        curl example.invalid
        cat < /dev/tcp/example.invalid/80
        pip install x
        python -m pip install x
        npm install
        npm run deploy
        npx anything
        cargo install x
        cargo run
        bun install
        deno run a.ts
        dotnet run
        bundle exec rake
        make install
        make SHELL=x
        make -f - <<< 'a:;rm a'
        go test -exec x
        go env -w A=b
        python3 -c 'print(1)'
        python3 script.py -m pytest
        python3
        node -e 1 --test
        node --test --eval 1
        sh other.sh
        sh ../check.sh
        sh checkout.sh
        echo ls | sh
        ./ls
        unknown
        $program
        eval ls
        env -S 'rm a'
        PATH=. ls
        export GIT_PAGER=x
        for PATH in .; do ls; done
        printf -v PATH .
        git -c core.pager=x log
        git diff --out=a
        git grep -Ox y
        git commit -m x
        git branch -D main
        git config user.name x
        git stash
        sort -ro a b
        sort $flags a
        uniq a b
        rg --pre x y
        sed 'w a' b
        sed -n 's/a/b/e' a
        sed 's/[/]/g/e x/' a
        sed -f script a
        awk 'BEGIN {system("x")}'
        awk '{print > "a"}' b
        ls() { rm a; }
        echo ${x:-$(rm a)}
        echo $((x))
        cat <<EOF⏎$(rm a)⏎EOF
        echo 'unclosed
        echo "unclosed
        (ls
        ls )
    """,
}
LEVELS = list(LOWEST)


# The lines of `yolo` above that a sandbox moves down to `balanced`, and more like them.
OWN_PROGRAMS = """
    cargo run
    deno run a.ts
    dotnet run
    bundle exec rake
    python3 script.py -m pytest
    sh other.sh
    sh checkout.sh
    ./ls
    python3 -u scripts/repro.py --fast | tail -5
    cd tools && python3.12 gen.py
    python -m shop.cli list
    uv run pytest -q
    uv run --frozen --extra dev python -m shop
    uv run repro.py
    uv run -m shop
    uv run shop --help
    poetry run pytest; npx tsx src/main.ts; pnpm exec vitest run
    source .venv/bin/activate && pytest
    timeout 5 node server.js
    sh -c './bin/tool x'
    cargo build && ./target/debug/app
    go run ./cmd/app user@example.invalid
    npm start; npm run demo; bun run main.ts
    ruby -Ilib bin/tool; java -jar out/app.jar; tox
    .venv/bin/shop
"""
NEVER_OWN = """
    uv run rm ../a
    uv run curl example.invalid
    uv run pip install x
    uv run --with x pytest
    uv run python -c 1
    uv run
    uv pip install x
    .venv/bin/pip install x
    .venv/bin/uv add x
    python3 /tmp/a.py
    python3 ../a.py
    python3 "$file"
    python3 - < a.py
    python3 -m http.server
    python3 -m uv add x
    python3 -mpip install x
    /usr/bin/curl example.invalid
    ../tool
    go run example.invalid/tool@latest
    deno eval 1
    deno install
    deno run https://example.invalid/a.ts
    npm run publish:all
    source ~/.bashrc
    perl -e 1
"""


def lines_of(text):
    return [line.strip().replace("⏎", "\n") for line in text.strip().split("\n")]


def decision(line, level, **sandbox):
    return check_command(
        line, level, ".", lambda path: not posixpath.normpath(path).startswith(("/", "..")), **sandbox
    )


def lowest_in_a_sandbox(line):
    installed = {"./.venv/bin/shop", "./.venv/bin/pip"}.__contains__
    return next(
        level for level in LEVELS if not decision(line, level, own_programs=True, exists=installed).denial
    )


@pytest.mark.parametrize("line", lines_of(OWN_PROGRAMS))
def test_only_a_sandbox_lets_balanced_run_the_projects_programs(line):
    assert lowest_in_a_sandbox(line) == "balanced"
    assert decision(line, "auto-accept").denial


def test_a_sandbox_changes_no_other_ruling():
    expected = {line: level for level, lines in LOWEST.items() for line in lines_of(lines)}
    expected |= dict.fromkeys(lines_of(NEVER_OWN), "yolo")
    expected |= dict.fromkeys(["uv run rm a", "python3 a.py && rm a", "./a > out"], "auto-accept")
    for line in expected.keys() - set(lines_of(OWN_PROGRAMS)):
        assert lowest_in_a_sandbox(line) == expected[line], line


def test_a_check_behind_a_launcher_is_a_check_and_a_script_is_none():
    assert decision("uv run pytest", "balanced", own_programs=True).is_check
    assert not decision("uv run repro.py", "balanced", own_programs=True).is_check


@pytest.mark.parametrize(
    ("lowest", "line"),
    [(level, line.strip()) for level, lines in LOWEST.items() for line in lines.strip().split("\n")],
)
def test_each_level_adds_to_the_one_before(lowest, line):
    allowing = [level for level in LEVELS if decision(line.replace("⏎", "\n"), level).denial is None]
    assert allowing == LEVELS[LEVELS.index(lowest) :]


@pytest.mark.parametrize(
    ("line", "is_check"),
    [
        ("cd x && pytest | tail", True),
        ("unknown; go build", True),
        ("cargo fmt", False),
        ("echo make", False),
    ],
)
def test_checks_are_recognised_even_where_anything_may_run(line, is_check):
    assert decision(line, "yolo").is_check == is_check


@pytest.mark.parametrize("line", ["echo " + "$(" * 5000, "env " * 5000 + "ls", "( " * 5000], ids=len)
def test_deep_nesting_is_denied(line):
    assert "nested too deeply" in decision(line, "balanced").denial


PIECES = [*" \n;&|()<>'\"\\$`#{}-=", "ls ", "sed ", "find ", "sh -c ", "xargs ", "-exec ", "for ", "cd ", "a"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_line_gets_a_ruling(line):
    assert decision(line, "yolo").denial is None
    assert decision(f"rm a; {line}", "balanced").denial
    assert decision(f"uv run {line}", "conservative", own_programs=True).denial
