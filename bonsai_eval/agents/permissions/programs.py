"""The programs that may run below `yolo`, and the trust that each needs. Any other is denied."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum


class Trust(IntEnum):
    """How much trust a command needs. Each level allows one of these and all before it."""

    INSPECT = 0
    CREATE = 1
    BUILD = 2
    REWRITE = 3
    ANYTHING = 4


@dataclass(frozen=True, slots=True)
class Rule:
    need: Trust = Trust.ANYTHING
    check: bool = False  # It is a build, test or lint.
    forbidden: str = ""  # Options that write or run something, separated by spaces.
    only: str | None = None  # A pattern that the arguments, each followed by a space, must match.
    paths: bool = False  # It changes the files that it is given, so they must be in the worktree.
    subcommands: Mapping[str, "Rule"] = field(default_factory=dict)
    before_subcommand: str = ""  # A pattern for one option that may come first, with its value.


@dataclass(frozen=True, slots=True)
class Wrapper:
    """A program that runs the command in its later arguments."""

    options: str = ""  # A pattern for one of its own options, with its value.
    operands: int = 0  # How many arguments come between those and the command.
    adds_arguments: bool = False


def each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


INSPECT = Rule(Trust.INSPECT)
CHECK = Rule(Trust.BUILD, check=True)
FORMAT = Rule(Trust.BUILD)

CHECK_SCRIPT = r"(check|test|verify|lint|format)([_-][\w.-]*)?\.sh"
# Where a known program may be named by its path.
PROGRAM_FOLDERS = r"(/usr(/local)?)?/bin|(\./)?(\.?venv/bin|node_modules/\.bin)"
# The variables that may be set. Others, such as PATH or LD_PRELOAD, can make a program run any other.
VARIABLES = (
    r"(?!npm_)[a-z_][a-z0-9_]*|CI|TZ|LANG|LC_[A-Z]+|TERM|COLUMNS|(NO|FORCE)_COLOR|DEBUG|VERBOSE|NODE_ENV"
    r"|PYTHON(PATH|HASHSEED|UNBUFFERED|DONTWRITEBYTECODE|WARNINGS|UTF8)|PYTEST_DISABLE_PLUGIN_AUTOLOAD"
    r"|DJANGO_SETTINGS_MODULE|RUST_(BACKTRACE|LOG|TEST_THREADS)|CARGO_(TERM_COLOR|NET_OFFLINE|TARGET_DIR)"
    r"|GO(OS|ARCH|111MODULE|MAXPROCS|CACHE)|CGO_ENABLED"
)
HARMLESS_OUTPUT = r"/dev/(null|stdout|stderr)"
TEMPORARY_FILE = r"\$(TMPDIR|\{TMPDIR\})/\w[\w.-]*"

WRAPPERS = {
    "env": Wrapper(r"-i|-u \w+"),
    "command": Wrapper(),
    "nohup": Wrapper(),
    "time": Wrapper("-p"),
    "nice": Wrapper(r"-n ?-?\d+"),
    "stdbuf": Wrapper(r"-[ioe] ?\w+"),
    "timeout": Wrapper(r"-[ks] ?\w+|--(signal|kill-after)=\w+|--foreground|--preserve-status", operands=1),
    "xargs": Wrapper(r"-[0rt]+|-[nLP] ?\d+|-I ?\{\}|-d ?\S+|--null|--no-run-if-empty", adds_arguments=True),
}

_HISTORY = Rule(Trust.INSPECT, forbidden="--output --ext-diff")
_LISTING = r"((-[arvl]+|--(list|all|remotes|verbose|show-current)) )*"
_GIT = Rule(
    before_subcommand=r"--no-pager|-P|-C \S+",
    subcommands={
        **each(
            "status rev-parse ls-files ls-tree cat-file describe merge-base check-ignore show-ref", INSPECT
        ),
        **each("log diff show blame shortlog rev-list diff-tree", _HISTORY),
        **each("branch tag remote", Rule(Trust.INSPECT, only=_LISTING)),
        "grep": Rule(Trust.INSPECT, forbidden="-O --open-files-in-pager"),
        "stash": Rule(subcommands=each("list show", _HISTORY)),
        "config": Rule(Trust.INSPECT, only=r"(-l|--list|(--get )?\w+\.[\w.]+) "),
    },
)

_PIP = Rule(subcommands=each("list show freeze", INSPECT))
_PYTHON_TOOLS = {
    **each("pytest mypy pyright flake8 pylint pyflakes", CHECK),
    **each("black isort", FORMAT),
    "ruff": Rule(subcommands={"check": CHECK, "format": FORMAT}),
    "pip": _PIP,
}
_PYTHON_MODULES = {**_PYTHON_TOOLS, **each("unittest doctest compileall py_compile", CHECK)}
_PYTHON = Rule(
    before_subcommand=r"-[BbuIEsq]+|-[WX] ?\S+", subcommands={"-m": Rule(subcommands=_PYTHON_MODULES)}
)

_NODE_TOOLS = {**each("tsc eslint jest vitest mocha", CHECK), "prettier": FORMAT}
_NODE_CHECK = Rule(Trust.BUILD, check=True, forbidden="-e -p --eval --print")
_PACKAGE_SCRIPT = Rule(
    Trust.BUILD,
    check=True,
    only=r"((-s|--silent) )?(build|test|lint|check|type-?check|format|verify)([:_-]\S+)? .*",
    forbidden="--script-shell",
)
_PACKAGE_MANAGER = Rule(
    before_subcommand=r"-s|--silent|--prefix \S+",
    subcommands={
        **each("test t build lint", Rule(Trust.BUILD, check=True, forbidden="--script-shell")),
        **each("run run-script", _PACKAGE_SCRIPT),
        **each("ls list", INSPECT),
    },
)

_CARGO_CHECK = Rule(Trust.BUILD, check=True, forbidden="--config")
_GO_CHECK = Rule(Trust.BUILD, check=True, forbidden="-exec -toolexec -vettool")
_NO_INSTALL_OR_ASSIGNMENT = r"((?!\S*(install|deploy|publish))(--\S+|[^\s=]+) )*+"
_JAVA_BUILD = Rule(
    Trust.BUILD,
    check=True,
    only=r"((-[qoB]|--offline|-Dtest=\S+|--tests \S+|compile|build|test|check|verify) )++",
)

PROGRAMS: dict[str, Rule] = {
    **each(
        "ls cat head tail wc grep egrep fgrep cut tr nl tac rev paste column comm join fold expand diff cmp "
        "stat du df pwd basename dirname realpath readlink which type whoami id uname nproc ps printenv "
        "od hexdump strings md5sum sha1sum sha256sum shasum cksum jq seq expr echo sleep wait true false "
        "exit : [ test",
        INSPECT,
    ),
    "printf": Rule(Trust.INSPECT, only=r"(?!-v).*"),
    "set": Rule(Trust.INSPECT, only=r"([-+][euxo]+ |(pipefail|errexit|nounset) )*"),
    "date": Rule(Trust.INSPECT, only=r"(-[uRI]\w* )*(\+.*)?"),
    "sort": Rule(Trust.INSPECT, forbidden="-o --output --compress-program"),
    "uniq": Rule(Trust.INSPECT, only=r"(-[fsw] \d+ |-[-\w=]+ )*+(\S+ )?"),  # A second file is written.
    "xxd": Rule(Trust.INSPECT, only=r"(-[lscg] \d+ |-\w+ )*+(\S+ )?"),
    "rg": Rule(Trust.INSPECT, forbidden="--pre --hostname-bin"),
    "tree": Rule(Trust.INSPECT, forbidden="-o -R"),
    "file": Rule(Trust.INSPECT, forbidden="-C --compile"),
    "git": _GIT,
    **each("mkdir touch", Rule(Trust.CREATE, paths=True)),
    "chmod": Rule(Trust.CREATE, only=r"[ugoa]*\+x .*", paths=True),
    **each("rm rmdir unlink", Rule(Trust.REWRITE, paths=True)),
    **each(
        "mv cp",
        Rule(Trust.REWRITE, forbidden="-t -s -l --target-directory --link --symbolic-link", paths=True),
    ),
    "python": _PYTHON,
    **_PYTHON_TOOLS,
    "node": Rule(
        before_subcommand=r"--experimental-[\w-]+|--no-warnings|--test-[\w-]+=\S+",
        subcommands=each("--test --check", _NODE_CHECK),
    ),
    **_NODE_TOOLS,
    "npx": Rule(before_subcommand="--no-install", subcommands=_NODE_TOOLS),
    **each("npm pnpm yarn", _PACKAGE_MANAGER),
    "cargo": Rule(
        before_subcommand=r"\+\S+|-q|--quiet|--offline|--locked|--frozen",
        subcommands={
            **each("build check test clippy doc bench", _CARGO_CHECK),
            "nextest": Rule(subcommands={"run": _CARGO_CHECK}),
            **each("fmt tree metadata", Rule(Trust.BUILD, forbidden="--config")),
        },
    ),
    "go": Rule(
        subcommands={
            **each("build test vet", _GO_CHECK),
            **each("fmt list", Rule(Trust.BUILD, forbidden=_GO_CHECK.forbidden)),
            **each("version doc", INSPECT),
            "env": Rule(Trust.INSPECT, forbidden="-w -u"),
        }
    ),
    **each("gofmt rustfmt", FORMAT),
    "bun": Rule(subcommands={"test": _NODE_CHECK}),
    "deno": Rule(subcommands={**each("test check lint", CHECK), "fmt": FORMAT}),
    **each("dotnet swift", Rule(subcommands=each("build test", CHECK))),
    **each("rspec phpunit", CHECK),
    "bundle": Rule(subcommands={"exec": Rule(subcommands={"rspec": CHECK})}),
    "make": Rule(
        Trust.BUILD, check=True, forbidden="-f -E --file --makefile --eval", only=_NO_INSTALL_OR_ASSIGNMENT
    ),
    "cmake": Rule(Trust.BUILD, check=True, forbidden="-E -P", only=r"(?!.*install).*"),
    **each("cc gcc g++ c++ clang clang++", Rule(Trust.BUILD, check=True, forbidden="-wrapper")),
    **each("rustc javac ctest shellcheck", CHECK),
    **each("mvn gradle ./mvnw ./gradlew", _JAVA_BUILD),
}

# The next tables apply only in a sandbox, where `balanced` also runs the project's own programs.
RUN = Rule(Trust.BUILD)
# Programs that run a file, each with a pattern for the options that may come before it.
INTERPRETERS = {
    "python": rf"{_PYTHON.before_subcommand}|-[OSv]+",
    **dict.fromkeys(
        ("node", "tsx", "ts-node"),
        r"--experimental-[\w-]+|--no-warnings|--trace-[\w-]+|--enable-source-maps|--import[ =][\w/.-]+",
    ),
    **dict.fromkeys(("sh", "bash", "source", "."), "-[eux]+"),
    **dict.fromkeys(("ruby", "perl"), r"-w|-I ?\S+"),
    **dict.fromkeys(("php", "lua", "Rscript", "julia", "elixir"), ""),
    "java": r"-ea|-jar|-(cp|classpath) \S+|-[DX]\S+",
}
# `python -m` runs any module but these and the standard library's.
INSTALLERS = ("pip", "pipx", "uv", "poetry", "pipenv", "pdm", "hatch", "conda", "twine")
# Each runs a command in the project's environment. That command is judged as if it stood alone.
LAUNCHERS = {
    "uv run": r"-q|--(quiet|frozen|locked|offline|active|isolated|dev|no-(sync|dev|project)|all-\w+)"
    r"|(-p|--python|--extra|--group|--package)[ =]\S+|--",
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "bundle exec"), "--"),
    **dict.fromkeys(("npx", "npm exec", "pnpm exec", "yarn exec"), "--no-install|--no|--"),
}
INSTALLED_PROGRAMS = (".venv/bin", "venv/bin", "node_modules/.bin")
_NO_RELEASE = r"(?!.*(install|deploy|publish|release))"
_OWN_SCRIPT = Rule(Trust.BUILD, only=rf"{_NO_RELEASE}.*", forbidden="--script-shell")
OWN_PROGRAMS: dict[str, Rule] = {
    "cargo": Rule(before_subcommand=PROGRAMS["cargo"].before_subcommand, subcommands={"run": RUN}),
    # With a version, `go run` fetches somebody else's program.
    "go": Rule(subcommands=each("run generate", Rule(Trust.BUILD, only=r"(?!(-\S+ )*\S+@).*"))),
    **each("dotnet swift", Rule(subcommands={"run": RUN})),
    "deno": Rule(subcommands=each("run task", Rule(Trust.BUILD, only=r"(?!(-\S+ )*\w+:).*"))),
    **each(
        "npm pnpm yarn bun",
        Rule(
            before_subcommand=_PACKAGE_MANAGER.before_subcommand,
            subcommands=each("run run-script start", _OWN_SCRIPT),
        ),
    ),
    **each("tox nox", CHECK),
    "coverage": RUN,
    **each("rake just", _OWN_SCRIPT),
}

FIND_RUNS = ("-exec", "-ok")
FIND_DENIED = ("-execdir", "-okdir", "-fprint", "-fprint0", "-fprintf", "-fls", "-files0-from")
AWK_OPTIONS = r"-F ?\S+|-v ?\w+=\S*"
AWK_EFFECTS = ("system", "getline", "@", "|")


def _sed_text(delimiter: str) -> str:
    """A pattern for text up to the delimiter. One inside brackets is refused, since seds disagree on it."""
    return rf"(?:\\.|\[\^?+(?:\[:\w+:\]|[^{delimiter}\[\]\n])++\]|[^{delimiter}\\\[\n])*+[{delimiter}]"


# Addresses, printing, deleting and substituting: none of the commands that write or run something.
SED_SCRIPT = "(?:{})*+".format(
    "|".join(
        [
            r"[\s\d;{}$,!~+=pdqnNlPDgGhHx]",
            f"/{_sed_text('/')}I?",
            *(f"s[{mark}]{_sed_text(mark) * 2}[iI]?" for mark in "/|#,@:"),
        ]
    )
)
