"""What varies in the output of test runners and other tools, beyond what a recording already leaves out.

A replay masks it in both the recorded text and the new one, so these masks also serve older recordings.
"""

import re
import time

_EPOCH_OF_2024 = 1_704_067_200

_MASKS = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        # Python's reprs, which pytest may cut in the middle or at the end.
        (r"""(\bid=\\?['"]|\b(?:started|stopped) (?:daemon )?(?=\d{9}))\d+""", r"\1<id>"),
        (r"\bat 0x[0-9a-f]*|\bat <address>", "at <address>"),
        (r"(?<=\.\.\.)(?:<address>|[0-9a-fx]{1,16})(?='?>)", "<id>"),
        (r"\bdatetime\.datetime\(20\d\d(?:, \d{1,6}){4,6}", "<date>"),
        (r"^((?:FAILED|ERROR) .{1,300} )\S{0,80}\.\.\.$", r"\1..."),
        # Temporary names have any prefix, and their random part may look like a word.
        (r"(?<![\w.>-])/tmp/(?:[\w.-]{6,}|[\w-]*\.\.\.)", "/tmp/<temp>"),
        # Timings, some of which are printed only when they are long enough.
        (r" \(<time>\)|, estimated \d+ s$", ""),
        (r"^<time> (?:call|setup|teardown) .*\n|^\(\d+ durations < .*\n", ""),
        (r"(?<=slowest)(.{0,20} durations =+\n)\n*", r"\1"),
        (r"\t\(cached\)", "\t<time>"),
        (r"^( {0,8}[✓×❯] .{1,300}) (?:\d+ms|<time>)$", r"\1"),  # noqa: RUF001
        (r"(?<=: )(?:[\d.e+]+ [num]?sec|<time>)(?= per loop)", "<time>"),
        (r"^\d+(?= loops?, best of)", "<count>"),
        (r"^( {0,8}Duration ) .*", r"\1<time>"),
        (r"^(Benchmark\S{1,200}?)(?:-\d+)?[ \t]+\d+[ \t]+(?:\S+ ns|<time>)/op", r"\1 <time>"),
        (r"^cpu: .*", "cpu: <machine>"),
        (r"\b\d+ (?:second|minute|hour|day|week|month|year)s? ago\b", "<time>"),
        (r'(?i)("\w{0,20}(?:duration|elapsed|wall_time)\w{0,20}": ?)[\d.e-]+', r"\1<time>"),
        # Ids of processes, files, workers and Codex's chunks, and the seeds of shuffled tests.
        (r'("(?:pid|chunk_id|session_id|original_token_count)": ?)(?:\d+|"[0-9a-f]{6}")', r"\1<id>"),
        (r"\ba[0-9a-f]{16}\b", "<id>"),  # A sub-agent of Claude Code's.
        (r"(<task-id>|<duration_ms>|in background with ID: )\w+", r"\1<id>"),
        (r"(?<=/tasks/)\w+(?=\.output\b)", "<id>"),
        (r"(Process Group PGID: |Background PIDs: )\d[\d, ]*", r"\1<id>"),
        (r"(Device: |Inode: )[\w,/]+[ \t]*", r"\1<id> "),
        (r"(\[gw|--randomly-seed=|-test\.shuffle |Randomized with seed )\d+", r"\1<id>"),
    )
]
_SECONDS_SINCE_1970 = re.compile(r"(?<![\w.])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\w)")
# Outside the changed lines of a diff. An id that is all digits is known by its place alone.
_COMMIT = re.compile(
    r"""(?P<changed>^[+-].*)
      | (?:\b|(?<=-g))(?=\d{0,39}[a-f])(?:[0-9a-f]{40}|[0-9a-f]{7,12})\b
      | (?P<lead>^[*|/\\ ^]{0,40}|^[* ]\ \S{1,200}\ +
                 |\b(?:at|was|from|HEAD|Updating|commit\))\ |:\ |\.\.|-g)\d{7,8}\b""",
    re.MULTILINE | re.VERBOSE,
)
# From where a runner starts on tests or builds at once, to where it sums up.
_IN_ANY_ORDER = re.compile(
    r"""^running\ \d+\ tests$.*?(?:^test\ result:|\Z)  # cargo
      | (?:^\ {1,9}(?:Compiling|Checking)\ [^\n]*\n)+
      | ^\ ?(?:PASS|FAIL)\ \ ?\S+\.[cm]?[jt]sx?\b.*?(?:^(?=Test\ Suites:)|\Z)  # jest
      | ^\ RUN\ \ v\d.*?(?:^(?=\ Test\ Files)|\Z)  # vitest
      | ^===\ PAUSE\ .*?(?:^(?:PASS|FAIL)$|\Z)  # go""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


def comparable(text: str, *, from_git: bool) -> str:
    """`from_git` says that the command ran git. Elsewhere, a commit's id could as well be a checksum."""
    for pattern, replacement in _MASKS:
        text = pattern.sub(replacement, text)
    text = _SECONDS_SINCE_1970.sub(_unless_far_from_now, text)
    if from_git:
        text = _COMMIT.sub(lambda found: found["changed"] or f"{found['lead'] or ''}<id>", text)
    return _IN_ANY_ORDER.sub(lambda found: "\n".join(sorted(filter(None, found[0].split("\n")))) + "\n", text)


def _unless_far_from_now(number: re.Match[str]) -> str:
    return "<date>" if _EPOCH_OF_2024 <= int(number[1]) <= time.time() + 86_400 else number[0]
