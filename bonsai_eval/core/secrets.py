"""Telling the variables that hold secrets from the rest, where a whole environment is handled."""

import os
import re

REDACTED = "[redacted]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(?:_|$)", re.I)
# Local servers take any key, and people give them words such as `none`, which also occur in replies.
SHORTEST_SECRET = 8
# What looks like a secret, wherever it came from. The group is the part to keep.
_LOOKS_SECRET = re.compile(
    r"(\b(?i:bearer) +)[\w.~+/=-]{12,}"
    r"|(\b(?i:api[_-]?key|token|secret|password)[\"']? ?[=:] ?[\"']?)[^\s\"',;]{8,}"
    r"|(://[^\s/:@]{1,200}:)[^\s/@]{1,200}(?=@)"
    r"|\b(?:sk-|gh[pousr]_|github_pat_|hf_|xox[abp]-)[\w-]{16,}|\bAKIA[0-9A-Z]{16}\b"
)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redact(text: str) -> str:
    """Remove the values of this process's secret variables, and whatever has the look of a key."""
    values = {value.strip() for name, value in os.environ.items() if is_secret_name(name)}
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST_SECRET:
            text = text.replace(value, REDACTED)
    return _LOOKS_SECRET.sub(lambda found: "".join(found.groups("")) + REDACTED, text)
