"""The options of a run. The command's flags, the API's keywords and what `--resume` accepts come from here.

To add a flag, add a field to `RunOptions`. To offer it in the Python API too, add its type to `Options`.
`--help` imports this module, so it must import nothing slow.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypedDict

from bonsai_eval.core.errors import BonsaiError, UsageError
from bonsai_eval.core.run import Mode, parse_labels

if TYPE_CHECKING:
    from bonsai_eval.workspace.user_code import Consent

Keep = Literal["failed", "all", "none"]
SandboxChoice = Literal["auto", "bwrap", "container", "none"]
StrPath = str | os.PathLike[str]
MAX_JOBS = 1000
# Repeating one of these flags makes an experiment, with a run for each combination of their values.
VARIED = ("agent", "model", "effort", "tier")
Axes = Mapping[str, tuple[str, ...]]  # An experiment's values of those flags, and of `--without`.


class Flag(NamedTuple):
    """How a field of `RunOptions` appears on the command line."""

    help: str
    metavar: str | None = None
    resume_may_change: bool = False  # For a flag that affects how the run proceeds, but not what it measures.
    path: Literal["input file", "output file", "folder"] | None = None
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True, slots=True)
class RunOptions:
    """One field per flag, in the order of `--help`. Paths are absolute, so a resume can start anywhere."""

    out: str  # Every command has `--out`, so `cli.options` declares that flag.
    task: Annotated[tuple[str, ...], Flag("Only this task. Repeatable.", "ID")] = ()
    tag: Annotated[tuple[str, ...], Flag("Only tasks with this tag. Repeatable.", "NAME")] = ()
    sample: Annotated[int | None, Flag("Only this many tasks, drawn by the suite's seed.", "N", min=1)] = None
    agent: Annotated[
        str | None,
        Flag("The agent for every task: builtin, a preset or your own.", "NAME"),
    ] = None
    mode: Annotated[
        Mode, Flag("Where the model's replies come from: scripts, a provider or recordings.  [default: mock]")
    ] = "mock"
    provider: Annotated[
        str | None,
        Flag(
            "The live provider: anthropic, openai, openai-chat, gemini, bedrock, vertex, azure, azure-chat.",
            "NAME",
        ),
    ] = None
    model: Annotated[str | None, Flag("The live model.", "NAME")] = None
    effort: Annotated[str | None, Flag("The model's reasoning effort.", "LEVEL")] = None
    tier: Annotated[
        str | None, Flag("A named provider, model, effort and agent, from bonsai.toml.", "NAME")
    ] = None
    repetitions: Annotated[int | None, Flag("Trials of each task.  [default: the suite's]", "K", min=1)] = (
        None
    )
    jobs: Annotated[
        int | None,
        Flag(
            "Trials at once.  [default: the cores, or 8 if live]",
            "N",
            min=1,
            max=MAX_JOBS,
            resume_may_change=True,
        ),
    ] = None
    baseline: Annotated[
        str | None, Flag("Gate the run on this baseline.", "FILE", path="input file", resume_may_change=True)
    ] = None
    stop_early: Annotated[bool, Flag("With --baseline, stop once a regression is established.")] = False
    until_decided: Annotated[bool, Flag("Stop a variant once it is shown to be better or worse.")] = False
    fail_on_task_failure: Annotated[bool, Flag("Exit 1 if any trial fails.", resume_may_change=True)] = False
    junit: Annotated[
        str | None, Flag("Also write JUnit XML here.", "FILE", path="output file", resume_may_change=True)
    ] = None
    max_cost: Annotated[
        float | None,
        Flag("Start no request once this many dollars are spent.", "USD", resume_may_change=True),
    ] = None
    requests_per_minute: Annotated[
        int | None,
        Flag("The most requests a minute in a live run, evenly spaced.", "N", resume_may_change=True),
    ] = None
    keep: Annotated[
        Keep,
        Flag("Which trials' worktrees stay on disk.  [default: failed]", resume_may_change=True),
    ] = "failed"
    sandbox: Annotated[
        SandboxChoice,
        Flag(
            "What confines commands. `auto` is a container if there is an image, else bubblewrap; "
            "`none` confines nothing.  [default: auto]"
        ),
    ] = "auto"
    trust_evaluation_code: Annotated[
        bool, Flag("Allow importing Python that the suite names.", resume_may_change=True)
    ] = False
    allow_unlocked_evaluation: Annotated[
        bool, Flag("Accept a package whose uv.lock is stale or missing.", resume_may_change=True)
    ] = False
    record: Annotated[
        str | None, Flag("Record a live run's replies here, for --mode replay.", "DIR", path="folder")
    ] = None
    replay_dir: Annotated[
        str | None,
        Flag("The recordings to replay.  [default: `recordings`, beside the suite]", "DIR", path="folder"),
    ] = None
    cluster: Annotated[
        str | None,
        Flag(
            "Run trials on this Dask scheduler. `local` starts one, and `none` resumes without it.",
            "ADDRESS|local",
            resume_may_change=True,
        ),
    ] = None
    label: Annotated[
        tuple[str, ...], Flag("Store this with the run, for `history --label`. Repeatable.", "KEY=VALUE")
    ] = ()
    cwd: str = "."  # Where to look for saved settings.
    variant: str | None = None  # The run's name, if it is part of an experiment.
    # The control's provider, model and effort, where they change this variant's judges.
    judged_by: tuple[str, str, str] | None = None
    # Which questions a regrade puts to live judges. With "none", it keeps what they told an earlier one.
    ask_judges: Literal["none", "new", "all"] | None = None

    def __post_init__(self) -> None:
        parse_labels(self.label)
        for flag in ("provider", "model", "effort", "tier"):
            if getattr(self, flag) is not None and self.mode != "live":
                raise UsageError(f"--{flag} is for live runs; add --mode live, or leave it out")
        if self.requests_per_minute is not None and (self.mode != "live" or self.requests_per_minute < 1):
            raise UsageError("--requests-per-minute must be 1 or more, and needs --mode live")
        if self.record and self.mode != "live":
            raise UsageError("--record is for live runs; add --mode live, or leave it out")
        if self.replay_dir and self.mode != "replay":
            raise UsageError("--replay-dir is for replays; add --mode replay, or leave it out")
        if self.cluster is not None and not self.cluster.strip():
            raise UsageError("--cluster is blank; give a scheduler's address, `local` or `none`")
        if self.stop_early and not self.baseline:
            raise UsageError("--stop-early needs --baseline, with a profile that sets `significance`")
        if self.stop_early and self.variant:
            raise UsageError(
                "--stop-early is for a single run; to shorten an experiment, use --until-decided"
            )
        if self.until_decided and self.baseline:
            raise UsageError("--until-decided skips trials, and --baseline needs them all; leave one out")
        if self.max_cost is not None and not 0 < self.max_cost < 1e9:
            raise UsageError("--max-cost must be a positive number of dollars")

    @property
    def on_cluster(self) -> bool:
        return self.cluster not in (None, "none")

    @property
    def max_cost_micros(self) -> int | None:
        return None if self.max_cost is None else round(self.max_cost * 1e6)

    @property
    def consent(self) -> "Consent":
        from bonsai_eval.workspace.user_code import Consent

        return Consent(self.trust_evaluation_code, self.allow_unlocked_evaluation)

    @property
    def own_folders(self) -> list[Path]:
        """The folders that the run writes or replays. No agent may see them."""
        recordings = [Path(folder) for folder in (self.record, self.replay_dir) if folder]
        # A variant's recordings lie beside those of the other variants.
        return [Path(self.out), *(folder.parent if self.variant else folder for folder in recordings)]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RunOptions":
        if (words := stored.get("imported_by", []))[:2] == ["adapter", "run"]:
            command = shlex.join(["bonsai", "eval", *words])
            raise BonsaiError(f"this run has requests in place of a suite; to continue it, run: {command}")
        if "imported_by" in stored:
            raise BonsaiError("this run was imported, and has no suite; run its harness and import it again")
        lists: dict[str, Any] = {name: tuple(each) for name, each in stored.items() if isinstance(each, list)}
        return cls(**stored | lists)


FLAGS: dict[str, Flag] = {
    name: kind.__metadata__[0]
    for name, kind in RunOptions.__annotations__.items()
    if hasattr(kind, "__metadata__")
}
# The options that hold paths, which must follow a project when it is moved or sent to a cluster.
PROJECT_PATHS = ("cwd", *(name for name, flag in FLAGS.items() if flag.path))


def split_axes(flags: Mapping[str, Any]) -> tuple[dict[str, Any], Axes]:
    """The fields of `RunOptions` among these flags, and the axes if they ask for an experiment.

    A flag with one value is in both. Giving a value twice is the same as giving it once.
    """
    axes = {name: tuple(dict.fromkeys(flags[name])) for name in (*VARIED, "without") if flags.get(name)}
    fields = {name: value for name, value in flags.items() if name not in (*VARIED, "without")}
    single = {name: axes[name][0] for name in VARIED if len(axes.get(name, ())) == 1}
    return fields | single, {} if single.keys() == axes.keys() else axes


class Options(TypedDict, total=False):
    """The flags that the Python API accepts. A type checker cannot derive keywords from a dataclass."""

    task: Sequence[str]
    tag: Sequence[str]
    sample: int
    mode: Mode
    provider: str
    model: str
    effort: str
    tier: str
    agent: str
    repetitions: int
    jobs: int
    out: StrPath
    baseline: StrPath
    max_cost: float
    requests_per_minute: int
    keep: Keep
    sandbox: SandboxChoice
    cluster: str
    label: Sequence[str]
    record: StrPath
    replay_dir: StrPath
    trust_evaluation_code: bool
    allow_unlocked_evaluation: bool
