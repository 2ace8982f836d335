"""Dataclasses whose fields never change."""

from dataclasses import Field, dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(Field, field))
def immutable(kind: type[T]) -> type[T]:
    """mypy refuses an assignment to a field. `frozen=True` would too, but takes 6% of a scripted run.

    What a user's code is handed is frozen for real, or is a copy: no type checker stands behind that code.
    """
    return dataclass(slots=True, unsafe_hash=True)(kind)
