"""The fields of report.json, for its JSON Schema and the manual.

A run does not import this: `run_json.py` writes the report, and the tests hold each one to these models.
A field with a default is left out when it has nothing to say.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from bonsai_eval.core.events import AttemptStatus, Effect
from bonsai_eval.core.run import Mode
from bonsai_eval.core.trial import Outcome, Severity, Status, UserEnding, UserFault

Digests = dict[str, str]
Figures = dict[str, float | None]
Interval = tuple[float, float]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Usage(_Fields):
    """Tokens and cost."""

    prompt_tokens: int | None
    """Prompt tokens, including cached ones."""
    completion_tokens: int | None
    """Completion tokens, including reasoning."""
    total_tokens: int | None
    """Their sum."""
    cache_read_tokens: int | None
    """Prompt tokens that were read from the provider's cache."""
    cache_write_tokens: int | None
    """Prompt tokens that were written to it."""
    cost_micros: int | None
    """The cost. Null in a mock run, and for a model with no price."""


class OtherModel(_Fields):
    """A model that served an outside agent beside the run's own. `usage` includes it."""

    model: str
    """Its name."""
    asked_as: list[str]
    """The names that the agent's `models` table gave to it."""
    requests: int
    """The requests that it was sent."""
    answered: int
    """Those that it answered."""
    prompt_tokens: int | None
    """Its prompt tokens."""
    completion_tokens: int | None
    """Its completion tokens."""
    cost_micros: int | None
    """Its cost."""


class _Spending(_Fields):
    usage: Usage
    """What the agent used."""
    cost_micros: int | None
    """The same as `usage.cost_micros`."""
    tokens_per_dollar: float | None
    """Total tokens over cost."""
    cache_reuse_percent: int | None
    """Cache reads as a share of prompt tokens, over the requests that have cache data."""
    repair_turns: int | None
    """Turns in which the built-in agent asked for a fix after a failed check."""
    other_models: list[OtherModel] = []
    """The models that were used beside the run's."""
    replaced_models: list[str] = []
    """The names that the agent asked for and the run's model served."""


class Request(_Fields):
    """One request to the provider. The store's `usage_turns` table has the same columns."""

    seq: int
    """Its number, from 1."""
    turn: int
    """Its logical turn, which retries share."""
    lane_kind: str
    """Its kind: `main`, `compaction`, `episode`, `embedding` or `side`."""
    lane_id: str
    """The same as `lane_kind`."""
    lane_seq: int
    """Its number among the requests of that kind."""
    status: AttemptStatus
    """`rejected`: nothing was generated. `malformed`: the provider could not read the request, or its own
    model's tool call. `refused`: a budget kept it from being sent."""
    finish_reason: str | None
    """Why the reply ended."""
    error: str | None
    """Why there was no reply."""
    prompt_tokens: int | None
    """As the provider reported them."""
    completion_tokens: int | None
    """As the provider reported them."""
    reasoning_tokens: int | None
    """The part of `completion_tokens` that was reasoning."""
    cache_read_input_tokens: int | None
    """Prompt tokens that were read from the cache."""
    cache_creation_input_tokens: int | None
    """Prompt tokens that were written to it."""
    cache_measured_input_tokens: int | None
    """The same as `prompt_tokens`, if the provider gave cache data."""
    turn_cost_micros: int | None
    """Its cost."""
    waited_ms: int
    """The pause before it, if it is a retry."""
    duration_ms: int
    """Its own time."""
    history_rewrite: Literal["compacted", "episode_evicted"] | None
    """What happened to the conversation just before it."""


class Budget(_Fields):
    """A trial's budgets, and its use of them."""

    declared: dict[str, int | None]
    """The task's limits."""
    violations: list[str]
    """A sentence for each limit that was passed, or could not be measured."""
    metrics: dict[str, Any]
    """`logical_turns`, `provider_attempts`, `throttled_attempts`, `duration_ms`, `uncached_prompt_tokens`,
    `max_completion_tokens_per_turn`, `missing_usage_turns`, `post_warmup_cache_percent`,
    `unmeasured_post_warmup_cache_turns`, `max_reads_per_unchanged_path`,
    `inspection_{executed,reused,rejected,returned_chars,avoided_chars}` and `read_paths`. Each of those has
    `path`, `attempts`, `executed`, `reused`, `rejected`, `failed` and `arguments`."""


class Criterion(_Fields):
    """One item of a judge's rubric."""

    text: str
    """The criterion."""
    met: bool
    """The judge's verdict on it."""
    reason: str
    """The judge's reason."""


class Grade(_Fields):
    """One grader's result."""

    type: str
    """The kind of grader."""
    score: float | None = None
    """From 0 to 1. Null if it is inconclusive, or failed and its partial credit could not be measured."""
    weight: float = 1
    """Its part in the trial's `mean_score`."""
    threshold: float = 1
    """The least score that passes."""
    severity: Severity
    """Whether it decides the trial's outcome."""
    outcome: Outcome
    """Its verdict."""
    passed: bool
    """Whether that is `passed`."""
    details: str
    """Its reasons, in words."""
    mismatches: list[dict[str, str]] = []
    """The `expected` and `actual` values of each failed check.

    With a `subject`, they are two values of it, cut around their first difference. Without one, `expected` is
    a condition and `actual` is what was found.
    """
    failed_tests: list[str] = []
    """For a failed `test-pass`: up to 100 tests that its runner reported as failed."""
    duration_ms: int
    """Its time."""
    criteria: list[Criterion] = []
    """A judge's answer on each criterion, if its rubric is a list."""
    usage: Usage | None = None
    """What a judge used."""


class Said(_Fields):
    """One message of a conversation."""

    role: Literal["user", "assistant"]
    """Who said it."""
    text: str
    """A user's message, or the agent's final reply to it."""


class UserFinding(_Fields):
    """A sign that a failure is the simulated user's fault. It changes no outcome or score."""

    kind: UserFault
    """`strayed`: it gave a number, code or email address that neither its brief nor the conversation held.
    `gave_up_early`: it ended on a question that it had not been asked before."""
    details: str
    """What it said, or left unanswered."""


class User(_Fields):
    """What a simulated user did."""

    ended: UserEnding | None
    """Why it ended the conversation. Null if something else did."""
    turns: int
    """The messages that it sent after the prompt."""
    usage: Usage
    """What it used. The trial's `usage` and budgets leave that out."""
    finding: UserFinding | None
    """Null unless the trial failed, and the user may be at fault."""


class Trial(_Spending):
    """One try at one task."""

    id: str
    """The task's id, with `-run-N` if there are repetitions."""
    task_id: str
    """The task's id."""
    repetition: int
    """Counted from 1."""
    outcome: Outcome
    """The verdict."""
    passed: bool
    """Whether that is `passed`."""
    reasons: list[str]
    """Why it did not pass."""
    cause: str = ""
    """If it did not pass: its first reason, without paths, numbers or what the agent gave. The report's
    `causes` lists it under this, or under a wider cause."""
    signs: dict[str, str] = {}
    """If it did not pass: the evidence for each of `loop`, `denied`, `no_edit`, `false_claim`,
    `missing_tool`, `refused_host` and `user` that its transcript shows."""
    tampered: list[str]
    """The protected files that changed."""
    refused_hosts: list[str] = []
    """The hosts that the agent or a grader asked for, and that `network` does not list."""
    status: Status
    """How the agent ended."""
    expected_status: Status
    """How the task says that it must end."""
    run_error: str = ""
    """The error with which it ended."""
    score: dict[str, float]
    """`passed`, `total` and `percent` of the graders, advisory ones too. With none, `percent` is 0."""
    mean_score: float | None = None
    """The weighted mean of all its graders' scores, or with no weight its outcome's. 0 after tampering. Null
    if it is inconclusive, or a grade with a weight has no score."""
    graders: list[Grade]
    """The grades, in the task's order."""
    prompt: str
    """From the task."""
    profile: str
    """From the task."""
    tags: list[str]
    """From the task."""
    resume_prompt: str | None
    """From the task."""
    queued_messages: list[str]
    """From the task."""
    output: str
    """The final reply."""
    conversation: list[Said] = []
    """What each side said, if there was a simulated user or more than one user message."""
    user: User | None = None
    """The simulated user."""
    changed_files: list[str] | None
    """What changed, less ignored files and a peer's changes. Null for `adapter run`."""
    attempted_tool_effects: list[Effect]
    """The effects of the calls that the model asked for."""
    tool_effects: list[Effect]
    """The effects of those that ran."""
    succeeded_tool_effects: list[Effect]
    """The effects of those that succeeded."""
    skills_used: list[str] | None
    """The skills that it loaded. Null if its calls are unknown."""
    setup: dict[str, Any] = {}
    """For an agent with a set-up: the calls of each of its `skills` and `mcp_tools`, and the `prompt_tokens`
    of its `instructions`, `skills`, `mcp` and their `total`."""
    duration_ms: int
    """The agent's time, without grading or waits for the rate limiter."""
    compactions: int
    """How often the history was replaced by a summary."""
    min_compactions: int = 0
    """From the task."""
    max_compactions: int = 0
    """From the task."""
    episode_evictions: int
    """How many episodes were evicted."""
    min_episode_evictions: int = 0
    """From the task."""
    shared_workspace: dict[str, Any] = {}
    """With a peer: `{primary,peer}_session_id`, `{primary,peer}_changed_files`,
    `expected_{primary,peer}_changed_files` and `passed`."""
    worktree_path: str | None
    """Where the worktree was kept."""
    budget: Budget
    """Its limits and figures."""
    usage_turns: list[Request]
    """Each request to the provider."""


class Tag(_Fields):
    """The tasks that have one tag, less any of which no trial finished."""

    passed: int
    """Their trials that passed."""
    total: int
    """Their planned trials."""
    mean_score: float | None
    """As for the whole run."""
    mean_score_interval: Interval
    """Likewise."""


class Cause(_Fields):
    """Trials that did not pass for one reason."""

    cause: str
    """The budget, check, failing tests or error, with `<path>` for a path and `N` for a number."""
    outcome: Outcome
    """`failed` or `inconclusive`."""
    trials: list[str]
    """Their ids, in suite order."""
    signs: dict[str, list[str]]
    """For each kind of sign, those of the trials that show it."""


class Score(_Fields):
    """How the planned trials ended."""

    passed: int
    """Trials that passed."""
    failed: int
    """Trials that failed."""
    inconclusive: int
    """Trials that finished with no verdict."""
    missing: int
    """Trials that did not finish."""
    total: int
    """The sum of those four."""
    skipped: int = 0
    """Trials that `--until-decided` did not need. They are outside `total`."""
    percent: float
    """Passes as a share of `total`."""
    percent_at_best: float
    """The same, if every trial without a verdict had passed."""


class Reliability(_Fields):
    """Pass rates from 0 to 1, as means over the tasks."""

    k: int
    """The repetitions."""
    pass_at_1: float
    """The chance that one trial passes."""
    interval: Interval
    """Its 95% interval."""
    pass_at_k: float
    """The chance that at least one of k passes."""
    pass_hat_k: float
    """The chance that all k pass."""
    pass_hat_k_interval: Interval
    """Its 95% interval."""
    inconclusive: int
    """Trials that finished with no verdict."""
    missing: int
    """Trials that did not finish."""
    tasks: list[dict[str, Any]]
    """For each task: `id`, `trials`, `passed`, `inconclusive`, `missing`, `pass_at_1`, `flaky`, and the lists
    `pass_at` and `pass_hat`, from k = 1 up."""


class Gate(_Fields):
    """The verdict of `--baseline`."""

    passed: bool
    """Whether there is no violation."""
    violations: list[str]
    """Each reason to fail, with the tasks behind it."""
    notes: list[str]
    """What is worth knowing, but no reason to fail."""
    mentions: list[dict[str, int | str | None]] = []
    """Each task that those name: `finding`, an index into `violations` followed by `notes`; `offset`, in
    characters; `task_id`; and `trial_id`, a repetition that failed, had no verdict or spent most."""
    source: str
    """The baseline's file."""
    schema_version: int
    """The version of its format."""
    profile: dict[str, str]
    """The `suite`, `provider`, `model`, `effort` and `agent` of the profile that applied."""
    reference: Figures
    """The profile's figures."""
    actual: Figures
    """This run's."""
    deltas: Figures
    """This run's less the profile's."""
    policy: dict[str, Any]
    """The profile's tolerances."""
    minimum_score_percent: float | None
    """The floor. Null where a significance test replaces it."""
    significance: dict[str, float] | None
    """The test of the score: after how many `rounds`, its `p_value` and its `level`."""
    confirmation: dict[str, Any] | None
    """`status` (`cleared`, `established`, `exhausted` or `unfinished`), `p_value`, `level`, `bound`,
    `watched_tasks`, and `suspects`, each with `id`, its extra `trials` and whether one `passed`."""
    score_checks: list[dict[str, Any]] = []
    """Each gate on the mean score or a tag: its `figure` (`mean_score` or `pass_rate`), `tag`, `tasks`,
    `reference` and `actual` from 0 to 1, `p_value` and `level` if it is a test, and whether it `passed`."""
    changed_tasks: list[str]
    """The tasks that are not as they were recorded."""
    smallest_detectable_drop_points: float | None
    """The drop in the score that it would find 80% of the time. Null if it failed, or could see none."""


class Git(_Fields):
    """The repository that the command ran in, or else the suite's. What is unknown is null."""

    commit: str | None
    """The commit that was checked out. In GitHub Actions, a pull request's merge commit."""
    dirty: bool | None
    """Whether a file was changed or new, apart from what runs write, or a resume was at another commit."""
    branch: str | None
    """The branch, from git or from the CI service."""
    pull_request: int | None
    """The pull request's number, in GitHub Actions."""
    head_commit: str | None
    """The pull request's own commit, which outlasts the merge commit."""


class Provenance(_Fields):
    """What went into the run. An imported run has only `suite` and `versions`."""

    suite: str = ""
    """The suite's digest."""
    tasks: Digests = {}
    """Each task's digest, which a baseline records."""
    agent_inputs: str = ""
    """A digest of all that agents were given, which `regrade` checks."""
    fixtures: Digests = {}
    """Each fixture's digest."""
    commits: dict[str, Any] = {}
    """The hash to which each `rev` was pinned."""
    patches: Digests = {}
    """The digest of each script's patch."""
    database_sources: Digests = {}
    """The digests of the files that databases are built from."""
    grader_files: Digests = {}
    """The digests of the files that graders read."""
    worlds: dict[str, Any] = {}
    """For each task with a world, a digest of its starting state and operations."""
    agents: dict[str, Any] = {}
    """For each agent: its `version`, and digests of its table, files, sources, instructions and skills.
    `lock_files` has those of its lock and requirements files, or says `"unlocked"`."""
    evaluation_code: Digests = {}
    """The digests of the suite's own Python, `pyproject.toml` and `uv.lock`."""
    evaluation_lock: Literal["frozen", "stale", "missing"] | None = None
    """The state of a package's `uv.lock`. Null without a `pyproject.toml`."""
    trust_evaluation_code: bool = False
    """The flag."""
    allow_unlocked_evaluation: bool = False
    """The flag."""
    recordings: str = ""
    """The digest of the recordings that were replayed."""
    prices: str | None = None
    """Where the model's prices came from."""
    regraded_from: str | None = None
    """The run that this one graded again."""
    first_run: str = ""
    """For a regrade, the run in which the agent acted."""
    git: Git | None = None
    """The commit that was measured. A regrade has that of its `first_run`."""
    decided_after: int = 0
    """The repetitions after which `--until-decided` stopped it."""
    versions: dict[str, str] = {}
    """The versions of `bonsai-eval` and `python`."""
    cores: int = 0
    """The cores that it could use."""
    jobs: int = 0
    """The trials that it ran at once."""


class Report(_Spending):
    """A run's report.json. In an incomplete run, the totals of what the agent used are null."""

    schema_version: Literal[1]
    """The version of this format."""
    run_id: str
    """`<epoch ms>-<mode>-<seed>`."""
    variant: str = ""
    """The run's name in its experiment."""
    output_dir: str
    """The run's folder."""
    complete: bool
    """Whether every planned trial finished, even if inconclusively."""
    stopped: str | None
    """Why the run ended early."""
    filtered: bool
    """Whether `--task`, `--tag` or `--sample` left tasks out."""
    suite: dict[str, str | int]
    """Its `id`, `path` and `repetitions`."""
    mode: Mode
    """What answered the agent."""
    agent: str
    """The agent. Several are joined by `+`."""
    provider: str
    """The provider, or `mock-eval`."""
    model: str
    """The model, or `mock-eval-v0`."""
    reasoning: str
    """The effort."""
    seed: int
    """The suite's seed."""
    labels: dict[str, str] = {}
    """Each `--label`, by its key."""
    isolation: dict[str, Any]
    """The sandbox that was obtained: its `kind`, its `limits`, and in `fallback` why there was none."""
    provenance: Provenance
    """Versions and digests."""
    score: Score
    """The verdicts, counted."""
    mean_score: float | None = None
    """The mean of the trials' `mean_score`. Null if any of those is, or a trial is missing."""
    mean_score_interval: Interval = (0, 1)
    """Its 95% interval on other tasks like these. An unknown score counts as 0 for the lower end, and as 1
    for the upper."""
    by_tag: dict[str, Tag] = {}
    """Passes and mean scores, by tag."""
    finished_usage: Usage | None = None
    """In an incomplete run, what the finished trials used."""
    judge_usage: Usage | None = None
    """What judges used."""
    user_usage: Usage | None = None
    """What simulated users used."""
    user_findings: list[str] = []
    """The ids of the trials that have a `user.finding`."""
    confirmation_usage: Usage | None = None
    """What the gate's confirmation trials used. No other figure but `spent_micros` counts them."""
    spent_micros: int | None
    """All that the run paid, with judges and simulated users, and with trials that were unfinished or
    replaced by `--resume`. Null if any of it is unknown, as after a live run was killed. A replay paid 0."""
    setup: dict[str, Any] = {}
    """The trials' `setup`, added up: the `trials` that used each skill and tool and their `calls`, and the
    mean `prompt_tokens`."""
    causes: list[Cause]
    """The trials that did not pass, each under one cause, the largest first."""
    duration_ms: int | None
    """The wall time of the planned trials, over all parts of a resumed run. Null for an import that lacks
    some trial's time."""
    baseline: Gate | None = None
    """The gate's verdict."""
    reliability: Reliability
    """Pass rates."""
    tasks: list[Trial]
    """The finished trials, in the suite's order."""
    confirmation_trials: list[Trial] = []
    """The gate's extra trials."""
