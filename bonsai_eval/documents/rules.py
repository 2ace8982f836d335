"""Running the rules that span keys, on whole tables and on those that a mistake left incomplete."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import TracebackType
from typing import Any, get_args

from bonsai_eval.core.spec import Mistake, Spec
from bonsai_eval.documents.positions import Key


class _IfReadable:
    """Skips the rest of a block that needs a value whose own mistake is already reported.

    Such a value is absent from its table. Guessing at it would report mistakes that are not there.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        return isinstance(error, AttributeError) and _is_unreadable(error)


def _is_unreadable(error: AttributeError) -> bool:
    return isinstance(error.obj, Spec) and error.name in type(error.obj).model_fields


if_readable = _IfReadable()


def independently(*rules: Iterable[Mistake]) -> Iterator[Mistake]:
    """The mistakes of each rule, even if an earlier one could not be checked."""
    for rule in rules:
        try:  # The same as `with if_readable`, but faster.
            yield from rule
        except AttributeError as error:
            if not _is_unreadable(error):
                raise


def own_mistakes(table: Spec, folder: Path, key: Key) -> list[Mistake]:
    found = []
    with if_readable:
        for mistake in table.mistakes(folder):
            found.append(mistake._replace(key=(*key, *mistake.key)))
    return found


@cache
def _table_fields(model: type[Spec]) -> list[str]:
    return [name for name, field in model.model_fields.items() if _holds_tables(field.annotation)]


def _holds_tables(annotation: object) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return True
    return any(map(_holds_tables, get_args(annotation)))


def broken_rules(value: Any, folder: Path, key: Key = ()) -> list[Mistake]:
    """The mistakes of every table in or under `value`. Defaults have none."""
    found: list[Mistake] = []
    children: Iterable[tuple[str | int, object]] = ()
    kind: Any = type(value)
    if kind is list or kind is tuple:
        children = enumerate(value)
    elif kind is dict:
        children = value.items()
    elif Spec in kind.__mro__:  # isinstance() is slow on a pydantic model, and suites are large.
        if kind.mistakes is not Spec.mistakes:
            found = own_mistakes(value, folder, key)
        given = value.__pydantic_fields_set__
        children = [(name, getattr(value, name)) for name in _table_fields(kind) if name in given]
    for name, child in children:
        found += broken_rules(child, folder, (*key, name))
    return found
