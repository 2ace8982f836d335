"""What a regular expression from a user or a model may cost to compile."""

import math
import re

MAX_REPEATS = 200_000


def repeats(pattern: str) -> int:
    """Compiling unrolls counted repeats, and those of groups multiply when nested."""
    counts = re.findall(r"(\)?)\{(\d+)", "".join(pattern.split()))
    of_groups = math.prod(max(int(number), 1) for group, number in counts if group)
    return of_groups * max(sum(int(number) for group, number in counts if not group), 1)
