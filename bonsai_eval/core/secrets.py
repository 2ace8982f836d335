"""Finding the secrets in an environment, and taking their values out of text."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

from bonsai_eval.core.errors import BonsaiError

REDACTED = "[redacted]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(?:_|$)", re.I)
# Local servers take any key, and people give them words such as `none`, which also occur in replies.
SHORTEST_SECRET = 8
_KEY_SHAPE = r"\b(?:sk-|gh[pousr]_|github_pat_|hf_|xox[abp]-)[\w-]{16,}|\bAKIA[0-9A-Z]{16}\b"
# What looks like a secret, wherever it came from. The group is the part to keep.
_LOOKS_SECRET = re.compile(
    r"(\b(?i:bearer) +)[\w.~+/=-]{12,}"
    r"|(\b(?i:api[_-]?key|token|secret|password)[\"']? ?[=:] ?[\"']?)[^\s\"',;]{8,}"
    rf"|(://[^\s/:@]{{1,200}}:)[^\s/@]{{1,200}}(?=@)|{_KEY_SHAPE}"
)

# A value under such a name is a secret even if it is short.
_PASSWORD_NAME = re.compile(r"(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|API_?KEY|(?:^|_)PASS|_PWD?)$", re.I)
_OTHER_SECRET_NAME = re.compile(
    r"(?:(?:^|_)(?:PAT|AUTH|AUTHORIZATION|COOKIE|JWT|WEBHOOK(?:_URL)?|CREDS|SK)|KEYS?|SECRETS)$", re.I
)
_SHORTEST_PASSWORD = 4
_NO_SECRET = re.compile(
    r"(?i:none|null|true|false|test|fake|dummy|empty|unset|unused)"
    r"|.*\{(?:root|home|worktree|model|\w*token|\w*url)\}.*"
)
_PATH = re.compile(r"(?:~|\.\.?)/.*|/.*\.\w+")
_PATH_NAME = re.compile(r"_(?:FILE|PATH|DIR)$", re.I)
_URL = re.compile(r"[\w+.-]+://[^\s/]*/?(\S*)")
# Secrets inside a value: a URL's password or lone token, a header, a setting, a key of a known shape.
_INSIDE = re.compile(
    r"://[^\s/:@]{0,200}:(?!\d+/)([^\s,\"]{1,500})@"
    r"|://([^\s/:@]{16,500})(?::x-oauth-basic|:)?@"
    r"|\b(?i:bearer|basic) +([\w.~+/=-]{12,})"
    r"|(?i:(?:api|access|account)[_-]?key|token|secret|password|signature|\b(?:pwd|sig|key))"
    r"[\"']? ?[=:] ?[\"']?([^\s\"',;&]{8,})"
    rf"|({_KEY_SHAPE})"
)
_NAMED_MARK = re.compile(r"\[redacted:([\w.-]+)(?: (\d{1,9}):(\d{1,9}))?\]")
# How bonsai, test runners and agent programs show that a text was cut.
_CUT_FOLLOWS = re.compile(r'"?\s?\[?(?:\.\.\.|…)')
_CUT_PRECEDES = re.compile(r'(?:\.\.\.|…)\]?\s?"?\Z')
_ANCHOR = 6


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def read_secrets(names: Collection[str], whose: str) -> dict[str, str]:
    """The values of the variables that a `secrets` key names. Raises if one is unset or empty."""
    if unset := [f"`{name}`" for name in names if not os.environ.get(name, "").strip()]:
        raise BonsaiError(
            f"{whose} has {', '.join(unset)} among its `secrets`, with no value in the environment; "
            "export a value, or remove the name"
        )
    return secrets_set(names)


def secrets_set(names: Collection[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name, "").strip()}


class Secrets:
    """The secrets of one environment. Each is replaced by `[redacted:NAME]`, so that it can be put back.

    A value is also found escaped, as `[redacted:NAME.json]`, and in part, as `[redacted:NAME 0:12]`.
    """

    def __init__(self, env: Mapping[str, str], named: Collection[str] = ()) -> None:
        """The variables in `named` hold secrets, whatever their names and values look like."""
        self._named = set(named)
        self.variables: dict[str, str] = {}  # Those that hold a secret.
        self._spellings: dict[str, str] = {}  # By the label in their marks.
        for name, value in sorted(env.items()):
            values = dict.fromkeys(_secrets_in(name, value.strip(), name in named))
            self.variables |= {name: value} if values else {}
            for number, secret in enumerate(values, 1):
                label = re.sub(r"[^\w.-]", "_", name) + (f".{number}" if number > 1 else "")
                self._spellings |= {label + form: text for form, text in _spellings(secret).items()}
        labels: dict[str, str] = {}
        for label, text in self._spellings.items():
            labels.setdefault(text, label)
        self._sought = [(label, text, _anchors(text)) for text, label in labels.items()]
        self.longest = max((len(os.fsencode(text)) for text in labels), default=0)  # In bytes.

    def __bool__(self) -> bool:
        return bool(self.variables)

    def adding(self, more: Mapping[str, str]) -> "Secrets":
        """These secrets and some more, which may have other values under the same names."""
        own = self.variables
        more = {name if own.get(name, v) == v else f"{name}.task": v for name, v in more.items()}
        return Secrets(own | more, self._named | more.keys()) if more else self

    @property
    def spellings(self) -> list[str]:
        """Each secret in each form, longest first."""
        return sorted((text for _, text, _ in self._sought), key=len, reverse=True)

    @property
    def fingerprint(self) -> str:
        """A digest that tells whether the secrets have changed. It is slow and short, to resist guessing."""
        return _fingerprint(json.dumps(self._spellings))

    def redact(self, text: str, *, clipped: bool = False) -> str:
        """Replace each secret by its mark. With `clipped`, the text may hold unmarked excerpts."""
        parts, done = [], 0
        for start, end, label, offset in self._found(text, clipped):
            whole = end - start == len(self._spellings[label])
            part = "" if whole else f" {offset}:{offset + end - start}"
            parts += [text[done:start], f"[redacted:{label}{part}]"]
            done = end
        return "".join([*parts, text[done:]]) if parts else text

    def restore(self, text: str) -> str:
        def value(mark: re.Match[str]) -> str:
            whole = self._spellings.get(mark[1])
            return mark[0] if whole is None else whole[int(mark[2]) : int(mark[3])] if mark[2] else whole

        return _NAMED_MARK.sub(value, text) if self else text

    def blank(self, data: bytes, mask: bytes = b"") -> bytes:
        """Overwrite each secret with `mask`, or with as many `*`, which leaves a database usable."""
        text, blanked = data.decode(errors="surrogateescape"), bytearray()
        done = 0
        for start, end, _, _ in self._found(text, False):
            blanked += text[done:start].encode(errors="surrogateescape")
            blanked += mask or b"*" * len(text[start:end].encode(errors="surrogateescape"))
            done = end
        return bytes(blanked) + text[done:].encode(errors="surrogateescape") if done else data

    def _found(self, text: str, clipped: bool) -> Iterator[tuple[int, int, str, int]]:
        """The secrets in a text, in order: each one's start, end and label, and its offset in the value."""
        pieces = [
            (start, end, label, offset)
            for label, value, anchors in self._sought
            for start, end, offset in _pieces(text, value, anchors, clipped)
        ]
        if pieces:  # A mark names its variable, which the value may do too.
            marks = (mark for mark in _NAMED_MARK.finditer(text) if mark[1] in self._spellings)
            pieces += [(*mark.span(), "", 0) for mark in marks]
        done = 0
        for start, end, label, offset in sorted(pieces, key=lambda piece: (piece[0], -piece[1])):
            if end > done and label:
                yield max(start, done), end, label, offset + max(0, done - start)
            done = max(done, end)


NO_SECRETS = Secrets({})


def _secrets_in(name: str, value: str, named: bool) -> Iterator[str]:
    is_password = named or bool(_PASSWORD_NAME.search(name))
    is_secret = is_password or is_secret_name(name) or bool(_OTHER_SECRET_NAME.search(name))
    is_secret = is_secret or looks_random(value)
    found = [(match[match.lastindex or 0], _SHORTEST_PASSWORD) for match in _INSIDE.finditer(value)]
    if url := _URL.fullmatch(value):  # Its host stays readable. A webhook's secret is its path.
        found += [(url[1], 16)] if is_secret and not found else []
        found += [(value, 0)] if named and all(len(secret) < least for secret, least in found) else []
    elif named or (is_secret and not _PATH.fullmatch(value) and not _PATH_NAME.search(name)):
        found.insert(0, (value, _SHORTEST_PASSWORD if is_password else SHORTEST_SECRET))
    for secret, shortest in found:
        # `{token}` and the like are filled in later, with values that are no secret of the user's.
        if len(secret) >= shortest and not _NO_SECRET.fullmatch(secret):
            yield secret


def looks_random(value: str) -> bool:
    """One word, with a long run that mixes capitals, small letters and digits."""
    runs = re.findall(r"[A-Za-z0-9]{20,}", value) if re.fullmatch(r"\w[\w+/=.-]*", value) else []
    return any(all(re.search(kind, run) for kind in ("[A-Z]", "[a-z]", "[0-9]")) for run in runs)


def _spellings(secret: str) -> dict[str, str]:
    escaped = json.dumps(secret)[1:-1]
    data = os.fsencode(secret)
    forms = {
        "": secret,
        ".json": escaped,
        ".json-utf8": json.dumps(secret, ensure_ascii=False)[1:-1],
        ".json-slash": escaped.replace("/", "\\/"),
        ".json-twice": json.dumps(escaped)[1:-1],
        ".repr": repr(secret)[1:-1],
        ".url": quote(data, safe=""),
        ".unquoted": unquote(secret),
    }
    # Base64 depends on where the value starts. Characters shared with its neighbours are left out.
    for shift in range(3) if len(secret) >= SHORTEST_SECRET else ():
        encoded = base64.b64encode(bytes(shift) + data).decode()
        forms[f".base64-{shift}"] = encoded[(4 * shift + 2) // 3 : 4 * (shift + len(data)) // 3]
    return forms


def _anchors(value: str) -> list[tuple[int, str]]:
    """Short runs of the value, with their offsets. Any piece twice as long holds one."""
    if len(value) < SHORTEST_SECRET:
        return [(0, value)]
    size = _ANCHOR if len(value) <= 200 else 16
    starts = dict.fromkeys([*range(0, len(value) - size, size), len(value) - size])
    anchors = [(start, value[start : start + size]) for start in starts]
    # A run of one character is in every rule and padding, which would make the search crawl.
    return [anchor for anchor in anchors if len(set(anchor[1])) > 1] or anchors


def _pieces(
    text: str, value: str, anchors: list[tuple[int, str]], clipped: bool
) -> Iterator[tuple[int, int, int]]:
    """The start and end of each long enough piece of the value in the text, and its offset in the value."""
    grown: dict[int, int] = {}  # By where the whole value would start: the end of the last piece there.
    for offset, anchor in anchors:
        at = -1
        while (at := text.find(anchor, at + 1)) >= 0:
            origin, start, end = at - offset, at, at + len(anchor)
            if at < grown.get(origin, 0):
                continue
            while start > max(origin, 0) and text[start - 1] == value[start - 1 - origin]:
                start -= 1
            while end < min(origin + len(value), len(text)) and text[end] == value[end - origin]:
                end += 1
            if _is_telling(text, start, end, origin, len(value), 2 * len(anchor), clipped):
                grown[origin], at = end, end - 1
                yield start, end, start - origin


def _is_telling(text: str, start: int, end: int, origin: int, whole: int, enough: int, clipped: bool) -> bool:
    """Whether a partial match is long enough to be a piece of the secret, rather than chance."""
    if whole < SHORTEST_SECRET:  # It counts only as a word of its own, perhaps after an escape such as `\n`.
        starts_word = not text[start - 1 : start].isalnum() or text[max(0, start - 2) : start - 1] == "\\"
        return starts_word and not text[end : end + 1].isalnum()
    if end - start >= min(whole, enough):
        return True
    is_head, is_tail = start == origin, end == origin + whole
    if clipped and end - start >= SHORTEST_SECRET:
        return is_head or is_tail
    if is_head:
        return _CUT_FOLLOWS.match(text, end) is not None
    return is_tail and _CUT_PRECEDES.search(text, max(0, start - 6), start) is not None


@lru_cache(maxsize=16)
def _fingerprint(values: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", values.encode(), b"bonsai-eval", 200_000, 4).hex()


def unnamed(text: str) -> str:
    """The text with every mark reduced to a plain `[redacted]`."""
    return _NAMED_MARK.sub(REDACTED, text)


@lru_cache(maxsize=1)
def _own(environment: tuple[tuple[str, str], ...]) -> Secrets:
    return Secrets(dict(environment))


def own_secrets() -> Secrets:
    """The secrets in this process's environment."""
    return _own(tuple(os.environ.items()))


def redact(text: str) -> str:
    """Remove this process's secrets, and whatever has the look of a key."""
    text = unnamed(own_secrets().redact(text))
    return _LOOKS_SECRET.sub(lambda found: "".join(found.groups("")) + REDACTED, text)
