"""Prints both tables, and exits 1 if a row misses. Arguments pick the rows whose names hold them."""

import sys
from operator import attrgetter

from benchmarks.limits.capped import Ran, run_capped
from benchmarks.limits.from_agents import FROM_AGENTS
from benchmarks.limits.from_users import FROM_USERS
from benchmarks.limits.growth import GROWTHS, Growth
from benchmarks.limits.refusal import Refusal

QUICK_CPU_SECONDS = 20
SMALL_MEBIBYTES = 1024
# Linear cost gives 10 and quadratic 100. Caches and sorting take the rest.
MOST_GROWTH = 15
# A cost below this share of start-up's is lost in its spread, so a ratio is taken against at least that.
NOISE = {"cpu": 0.25, "mebibytes": 0.1}
ROUNDS = 2


def try_refusal(case: Refusal) -> bool:
    ran = run_capped(case.arrange)
    misses = case.misses(ran)
    if ran.cpu > QUICK_CPU_SECONDS:
        misses.append(f"more than {QUICK_CPU_SECONDS} s of CPU")
    if ran.mebibytes > SMALL_MEBIBYTES:
        misses.append(f"more than {SMALL_MEBIBYTES} MiB")
    return _report(
        f"{case.name} | {ran.seconds:.1f} s | {ran.cpu:.1f} s | {ran.mebibytes:.0f} MiB", misses, ran
    )


def try_growth(case: Growth) -> bool:
    sizes = 1, case.usual, 10 * case.usual
    rounds = [[run_capped(case.at(size)) for size in sizes] for _ in range(ROUNDS)]
    wrong = [ran for each in rounds for ran in each if ran.code != case.code or "Traceback" in ran.stderr]
    misses = [f"exit code {ran.code}" for ran in wrong[:1]]
    cells = [case.name, f"{case.usual:,} {case.unit}"]
    for measure, form in (("cpu", "{:.2f} s"), ("mebibytes", "{:.0f} MiB")):
        start, usual, large = (min(map(attrgetter(measure), runs)) for runs in zip(*rounds, strict=True))
        usual, large = max(usual - start, 0), max(large - start, 0)
        ratio = large / max(usual, NOISE[measure] * start)
        cells += [f"{form.format(usual)}, {form.format(large)}", f"{ratio:.1f}x"]
        if ratio > MOST_GROWTH:
            misses.append(f"{measure} grew more than {MOST_GROWTH}x")
    return _report(" | ".join(cells), misses, *wrong[:1])


def _report(row: str, misses: list[str], ran: Ran | None = None) -> bool:
    print(f"| {row} | {'MISS: ' + '; '.join(misses) if misses else 'ok'} |", flush=True)
    if misses and ran:
        print(*(text[-700:] for text in (ran.stdout, ran.stderr, ran.tool_results) if text), file=sys.stderr)
    return not misses


def main(wanted: list[str]) -> int:
    tables = (
        ("Past a limit | Time | CPU | Peak memory", [*FROM_USERS, *FROM_AGENTS], try_refusal),
        ("Growth | Usual size | CPU at 1x, 10x | Ratio | Memory at 1x, 10x | Ratio", GROWTHS, try_growth),
    )
    held = []
    for heading, cases, attempt in tables:
        title = heading.partition(" |")[0]
        if chosen := [c for c in cases if not wanted or any(w in c.name or w == title for w in wanted)]:
            print(f"\n| {heading} | |\n{'|---' * (heading.count('|') + 2)}|")
            held += map(attempt, chosen)
    print(f"\n{sum(held)} of {len(held)} rows hold")
    return 0 if held and all(held) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
