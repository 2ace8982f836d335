"""Deciding whether an operation raised because of the agent's call, or because the world has a bug.

`state.orders[order_id]` raises for an id that the agent made up. If that counted as a bug, any agent could
turn its failure into an inconclusive trial. So an error is the agent's if the call can explain it:

    A missing key                   the key comes from an argument
    A bad value                     an argument is new to the state, or the error quotes it
    Division by zero, or a hang     an argument is a number or a collection
    A search that finds nothing     there is an argument, or a field that it names is empty or has changed

Any other error is a bug. No operation is run again to decide this.
"""

import re
import traceback
from collections.abc import Iterator, Sequence
from itertools import dropwhile, product
from types import CodeType
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from bonsai_eval.workspace.user_code import Overdue
from bonsai_eval.worlds.definition import Operation

_BAD_VALUE = (ArithmeticError, MemoryError, RecursionError, ValueError, re.error)


def caused_by_arguments(error: Exception, arguments: dict[str, Any], state: Any) -> bool:
    values = [value for _, value in _fields(arguments)]
    if _found_nothing(error):
        return bool(arguments)
    if isinstance(error, KeyError):
        return _comes_from(error.args, values)
    if isinstance(error, ZeroDivisionError | Overdue):
        return any(not isinstance(value, str | bool | None) or _is_numeral(value) for value in values)
    if isinstance(error, ValidationError) and (mistyped := _mistyped(error)):
        return _comes_from(mistyped, values)
    if isinstance(error, _BAD_VALUE) and not isinstance(error, PydanticSerializationError):
        known = {text for field in _fields(state) for text in field if isinstance(text, str)}
        return any(not isinstance(v, str) or v not in known or repr(v) in str(error) for v in values)
    return False


def caused_by_timing(error: Exception, operation: Operation, initial: Any, state: Any) -> bool:
    """Whether the call came too early or too late, as `state.payments.pop()` does before any payment."""
    if not _found_nothing(error):
        return False
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The frames above the operation's own are bonsai's.
    codes = list(dropwhile(lambda code: code.co_name != operation.name, codes))
    named = set().union(*map(_names_in, codes))
    before, now = ([field for field in _fields(each) if field[0] in named] for each in (initial, state))
    return before != now or not all(value for _, value in now)


def _found_nothing(error: Exception) -> bool:
    if isinstance(error, AttributeError | TypeError):
        return "NoneType" in str(error)
    if isinstance(error, KeyError | ValueError) and not isinstance(error, ValidationError):
        return bool(re.search(r"\b(is|an) empty\b|not in list", str(error)))
    return isinstance(error, IndexError | StopIteration)


def _fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every value nested in a JSON value, with the nearest key above it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield key, item
            yield from _fields(item, key)


def _comes_from(culprits: Sequence[Any], values: list[Any]) -> bool:
    """Whether a culprit is an argument, holds one as `user:ann` does `Ann`, or is part of a one-word one."""
    return any(
        culprit == value
        or set() < _words(value) <= _words(culprit)
        or (set() < _words(culprit) <= _words(value) and " " not in str(value))
        for culprit, value in product(culprits, values)
    )


def _words(value: Any) -> set[str]:
    return set(re.findall(r"[^\W_]+", str(value).casefold()))


def _is_numeral(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[-+]?[\d.]+", value))


def _mistyped(error: ValidationError) -> list[Any]:
    """The values that had the wrong type or lacked a field, as opposed to being out of bounds."""
    kinds = ("_type", "_parsing", "missing")
    return [each["input"] for each in error.errors() if each["type"].endswith(kinds)]


def _names_in(code: CodeType) -> set[str]:
    """The attributes and string constants of a function, and of those nested in it."""
    nested = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}.union(*nested)
