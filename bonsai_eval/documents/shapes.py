"""What a model's annotations say about the shape of its TOML."""

from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter

from bonsai_eval.core.spec import Spec


def alternatives(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def table_models(annotation: Any) -> list[type[Spec]]:
    kinds = alternatives(annotation)
    return [
        kind for kind in kinds if not get_origin(kind) and isinstance(kind, type) and issubclass(kind, Spec)
    ]


def item_annotation(annotation: Any, container: type) -> Any:
    """What the annotation's list or dict holds; None if it allows no such container."""
    return next(
        (get_args(kind)[-1] for kind in alternatives(annotation) if get_origin(kind) is container), None
    )


def choices(annotation: Any) -> list[Any]:
    return [
        choice
        for kind in alternatives(annotation)
        if get_origin(kind) is Literal
        for choice in get_args(kind)
    ]


def by_type(models: list[type[Spec]]) -> dict[str, type[Spec]]:
    """The members of a union, by the value of their `type` key."""
    return {name: model for model in models for name in choices(model.model_fields["type"].annotation)}


@cache
def field_adapter(model: type[Spec], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(model.model_fields[name].rebuild_annotation())


@cache
def defaults(model: type[Spec]) -> dict[str, Any]:
    """Kept, since pydantic inspects each factory anew whenever it has to fill one in."""
    return vars(model.model_construct())
