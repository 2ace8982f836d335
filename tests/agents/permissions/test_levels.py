import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bonsai_eval.agents.permissions.levels import rule_on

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


def ruling(line, level):
    return rule_on(line, level, ".", lambda path: not posixpath.normpath(path).startswith(("/", "..")))


@pytest.mark.parametrize(
    ("lowest", "line"),
    [(level, line.strip()) for level, lines in LOWEST.items() for line in lines.strip().split("\n")],
)
def test_each_level_adds_to_the_one_before(lowest, line):
    allowing = [level for level in LEVELS if ruling(line.replace("⏎", "\n"), level).denial is None]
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
    assert ruling(line, "yolo").is_check == is_check


@pytest.mark.parametrize("line", ["echo " + "$(" * 5000, "env " * 5000 + "ls", "( " * 5000], ids=len)
def test_deep_nesting_is_denied(line):
    assert "nested too deeply" in ruling(line, "balanced").denial


PIECES = [*" \n;&|()<>'\"\\$`#{}-=", "ls ", "sed ", "find ", "sh -c ", "xargs ", "-exec ", "for ", "cd ", "a"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_line_gets_a_ruling(line):
    assert ruling(line, "yolo").denial is None
    assert ruling(f"rm a; {line}", "balanced").denial
