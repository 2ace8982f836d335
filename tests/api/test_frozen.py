"""What users' code may rely on. A line here may gain a name or an optional argument, and never lose one."""

import ast
import dataclasses
import inspect
import re

import pytest

import bonsai_eval
from bonsai_eval import authoring
from bonsai_eval.run.options import Options
from tests.support.project import REPOSITORY

CALLS = {
    "load_suite": "(suite, **options)",
    "run_suite": "(suite, **options)",
    "run_experiment": (
        "(suite, *, agents=(), models=(), efforts=(), tiers=(), without=(), until_decided=False, **options)"
    ),
    "compare_runs": "(before, after, *, out=PosixPath('target/eval'))",
    "diff_databases": "(expected, actual, *, ignore_tables=(), ignore_columns=())",
    "Run.report": "(self)",
    "Workbench": "(suite, **options)",
    "Workbench.fork": "(self, task_id, repetition=1)",
    "Workbench.close": "(self)",
    "Fork.run_agent": "(self)",
    "Fork.grade": "(self, reply='', *, ignore_budgets=False)",
    "Fork.cancel": "(self)",
    "World": "(state, seed)",
    "World.query": "(self, function)",
    "World.action": "(self, function)",
    "Verifier": "()",
    "Verifier.outcome": "(self, function)",
    "Verifier.invariant": "(self, function)",
    "Equal": "(*, expected, actual)",
    "Observed.calls": "(self, *operations)",
    "Observed.read": "(self, path)",
    "JudgeReply": "(text, *, prompt_tokens, completion_tokens, cost_micros=None)",
    "Plan": "(**keys)",
    "Task": "(**keys)",
    "Grader": "(type, **keys)",
    "call": "(name, /, **arguments)",
    "script": "(*turns, **keys)",
}
ATTRIBUTES = {
    "LoadedSuite": "id path repetitions trials",
    "PlannedTrial": "id task_id repetition prompt tags",
    "Run": "folder passed trials",
    "Experiment": "variants conclusion",
    "Variant": "name run comparison",
    "TrialResult": "id task_id repetition outcome reasons passed",
    "DatabaseDiff": "equal text",
    "Fork": "path prompt",
    "Observed": "initial final log reply changed_files events",
    "Call": "number operation arguments dispatched changes status succeeded result",
}
ERRORS = ["BonsaiError", "Cancelled", "Refusal"]
OPTIONS = """task tag sample mode provider model effort tier agent repetitions jobs out baseline max_cost
    requests_per_minute keep sandbox cluster record replay_dir trust_evaluation_code
    allow_unlocked_evaluation label"""
# Read as source, since their harnesses may not be installed.
ADAPTERS = {
    "inspect_ai": {
        "bonsai_task": "suite, *, work=None, ignore_budgets=False, **options",
        "bonsai_solver": "suite, *, work=None, ignore_budgets=False, **options",
        "bonsai_scorer": "",
    },
    "inspect_scout": {"transcripts": "path"},
    "promptfoo": {
        "create_tests": "config",
        "call_api": "prompt, options, context",
        "hook": "name, context",
        "get_assert": "output, context",
    },
    "pytest_plugin": {"bonsai_fork": "request", "fork": "suite, task_id, repetition=1"},
}
PUBLIC = {name: getattr(module, name) for module in (bonsai_eval, authoring) for name in module.__all__}


def test_no_name_is_public_by_accident():
    assert PUBLIC.keys() == {name.partition(".")[0] for name in (*CALLS, *ATTRIBUTES, *ERRORS)}
    assert all(issubclass(PUBLIC[name], Exception) for name in ERRORS)
    assert Options.__annotations__.keys() == set(OPTIONS.split())


def test_the_docs_list_every_name():
    page = (REPOSITORY / "docs/reference/python.md").read_text()
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    adapters = (name for functions in ADAPTERS.values() for name in functions)
    assert {*PUBLIC, *OPTIONS.split(), *adapters} - listed == set()


@pytest.mark.parametrize("name", CALLS)
def test_arguments(name):
    top, _, method = name.partition(".")
    signature = inspect.signature(getattr(PUBLIC[top], method) if method else PUBLIC[top])
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    assert str(inspect.Signature(bare)) == CALLS[name]


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes(name):
    kind = PUBLIC[name]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    assigned = re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(kind))
    assert set(ATTRIBUTES[name].split()) <= {*dir(kind), *fields, *assigned}


@pytest.mark.parametrize("module", ADAPTERS)
def test_adapters(module):
    tree = ast.parse((REPOSITORY / f"bonsai_eval/adapters/{module}.py").read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
    found = {
        node.name: ast.unparse(node.args)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    assert {name: found.get(name) for name in ADAPTERS[module]} == ADAPTERS[module]
