"""A score in words, rounded the same way wherever it is shown."""


def percent(value: float) -> str:
    """Only a perfect score may read as one."""
    return f"{round(value if value == 100 else min(value, 99.9), 1):g}%"


def percent_between(least: float, most: float) -> str:
    return percent(least) if least == most else f"between {percent(least)} and {percent(most)}"
