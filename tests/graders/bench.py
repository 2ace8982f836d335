"""A real worktree and sandbox, on which a test plays the agent."""

from contextlib import contextmanager

from pydantic import TypeAdapter

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.changes import changed_files
from bonsai_eval.core.trial import AgentResult, Ending
from bonsai_eval.graders.base import Evidence
from bonsai_eval.graders.grading import grade_all, missing_programs
from bonsai_eval.graders.registry import AnyGrader
from bonsai_eval.sandbox.base import Command, Limits
from bonsai_eval.sandbox.choose import choose_isolation
from bonsai_eval.workspace.pool import WorktreePool
from bonsai_eval.workspace.starting_state import StateSpec, prepare_state

GRADERS = TypeAdapter(list[AnyGrader])


class Bench:
    def __init__(self, project, workspace, isolation, fresh_fork):
        self.project = project
        self.workspace = workspace
        self.isolation = isolation
        self.fresh_fork = fresh_fork

    def act(self, script):
        finished = self.workspace.run(Command(["/bin/sh", "-ec", script], timeout=60), CancelToken())
        assert finished.exit_code == 0, finished.output

    def grades(self, *tables, reply="Done.", events=()):
        graders = GRADERS.validate_python(list(tables))
        missing = missing_programs(graders, self.isolation)
        changes = self.workspace.freeze()
        agent_result = AgentResult(Ending("completed", reply), tuple(events), changes, 0)
        evidence = Evidence(
            agent_result,
            changed_files(changes),
            self.workspace,
            self.project.root,
            CancelToken(),
            missing,
            fresh_fork=self.fresh_fork,
        )
        return grade_all(graders, evidence)

    def grade(self, type, /, *, reply="Done.", events=(), **keys):
        return self.grades({"type": type, **keys}, reply=reply, events=events)[0]


@contextmanager
def open_bench(project, databases=()):
    temp = project.root.parent / "temp"
    temp.mkdir()
    isolation = choose_isolation("none", image=None, mounts=(), hidden=(), limits=Limits(), required=False)
    spec = StateSpec(project.root / "fixture", None, 60, tuple(databases), project.root)
    forks = WorktreePool(temp)
    start = prepare_state(spec, temp, isolation, CancelToken(), trust_code=False)

    @contextmanager
    def fork():
        workspace = forks.fork(start, isolation, "deny")
        try:
            yield workspace
        finally:
            forks.release(workspace, None)

    try:
        with fork() as workspace:
            yield Bench(project, workspace, isolation, fork)
    finally:
        forks.close()
