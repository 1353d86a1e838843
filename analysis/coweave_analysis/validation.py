"""Specs and options from outside, with pydantic's errors put as `InputError`s."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, from_json

from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.kinds import AnySpec, parse_spec
from coweave_analysis.specs import JobSpec, Reference

Model = TypeVar("Model", bound=BaseModel)
_MOST_ERRORS = 20
#: Each value can be an error of its own, and pydantic takes over a kilobyte to describe one.
_MOST_VALUES = 100_000
#: Pydantic's words for these name Python's types.
_NOT_AN_OBJECT = ("dict_type", "model_type", "model_attributes_type")


class FieldErrors(InputError):
    """One or more fields at fault. As an `InputError` it names the first."""

    def __init__(self, errors: Sequence[InputError]) -> None:
        super().__init__(" ".join(e.message for e in errors), code=errors[0].code, field=errors[0].field)
        self.errors = errors


def read_json(text: bytes) -> object:
    try:
        decoded = text.decode("utf-8-sig")
        # Unlike json.loads, this refuses NaN, lone surrogates and endless nesting.
        n_values = _count_values(from_json(decoded, allow_inf_nan=False))
    except ValueError as error:
        raise InputError(f"The spec is not valid JSON: {error}.", code="invalid_json") from None
    if n_values > _MOST_VALUES:
        raise InputError(
            f"The spec holds {n_values:,} values, and the limit is {_MOST_VALUES:,}. Shorten its lists; "
            "data belong in data sets.",
            code="too_large",
        )
    return json.loads(decoded, object_pairs_hook=_without_repeats)


def _count_values(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(_count_values, value)) if isinstance(value, list) else 1


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """JSON lets the last of two equal keys win, which would silently drop a group of options."""
    members: dict[str, object] = {}
    for name, value in pairs:
        if name in members:
            raise InputError(f"The spec gives {listing([name])} twice. Give it once.", code="invalid_json")
        members[name] = value
    return members


def read_spec(fields: object) -> JobSpec:
    """A spec from its JSON form."""
    if not isinstance(fields, dict):
        raise InputError('A spec is a JSON object, such as {"kind": "wgcna", "matrix": "..."}.')
    kinds = {get_args(model.model_fields["kind"].annotation)[0]: model for model in _models(AnySpec)}
    kind = fields.get("kind")
    if not isinstance(kind, str) or kind not in kinds:
        found = "The spec has no kind." if kind is None else f"There is no job kind {listing([kind])}."
        raise InputError(f"{found} {suggestion(str(kind), list(kinds))}", code="unknown_kind", field="kind")
    try:
        return parse_spec(fields)
    except ValidationError as error:
        untagged = [detail | {"loc": detail["loc"][1:]} for detail in error.errors()]
        raise explain(untagged, fields, kinds[kind]) from None


def read_options(model: type[Model], fields: object) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise explain(error.errors(), fields, model) from None


def require_kind(reference: Reference, kind: str) -> None:
    """Refuse a data set of the wrong kind for the field that names it."""
    expected = "annotation" if reference.kind == "modules" else reference.kind
    if kind != expected:
        raise InputError(
            f"{reference.field} needs a data set of kind {expected!r}, and {reference.target!r} is of kind "
            f"{kind!r}. Give another, or upload the file with kind={expected}.",
            code="wrong_kind",
            field=reference.field,
        )


def explain(
    details: Sequence[ErrorDetails], fields: object, model: type[BaseModel] = BaseModel
) -> FieldErrors:
    """One error for each field at fault in `fields`. The `model` that refused them supplies suggestions."""
    by_field: dict[str, list[ErrorDetails]] = {}
    for detail in details:
        by_field.setdefault(_path(detail, fields), []).append(detail)
    faults = list(by_field.items())[:_MOST_ERRORS]
    return FieldErrors([_explain(field, found, model) for field, found in faults])


def _explain(field: str, details: list[ErrorDetails], model: type[BaseModel]) -> InputError:
    first = details[0]
    if first["type"] == "union_tag_not_found":
        field += "." + first["ctx"]["discriminator"].strip("'")
    if first["type"] in ("missing", "union_tag_not_found"):
        return InputError(f"{field} is required.", code="missing_field", field=field)
    if first["type"] == "extra_forbidden":
        hint = _nearest_field(model, first["loc"])
        return InputError(f"There is no field {listing([field])}. {hint}", code="unknown_field", field=field)
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return InputError(cause.message, code=cause.code, field=cause.field or field or None)
    # A union gives one complaint for each of its members.
    rules = dict.fromkeys(map(_rule, details))
    found = "" if isinstance(first["input"], dict) else f" is {repr(first['input'])[:80]}"
    subject = f"{field}{found}: " if field else ""
    return InputError(f"{subject}{'; or: '.join(rules)}.", code="invalid_value", field=field or None)


def _rule(detail: ErrorDetails) -> str:
    if detail["type"] in _NOT_AN_OBJECT:
        return "Input should be a JSON object"
    return detail["msg"].removeprefix("Value error, ").rstrip(".")


def _path(detail: ErrorDetails, value: Any) -> str:
    """The error's place in the input, without the names that pydantic adds for members of unions."""
    parts = []
    for part in detail["loc"]:
        if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
            parts.append(part)
            value = value[part]  # type: ignore[index]
    if detail["type"] == "missing":
        parts.extend(detail["loc"][-1:])
    return ".".join(str(part)[:200] for part in parts)


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _tags(model: type[BaseModel]) -> list[object]:
    """The values that tell a model from the others in a union."""
    required = (info.annotation for info in model.model_fields.values() if info.is_required())
    return [
        tag for annotation in required if get_origin(annotation) is Literal for tag in get_args(annotation)
    ]


def _nearest_field(model: type[BaseModel], place: tuple[int | str, ...]) -> str:
    """A suggestion for an unknown field: the group that it belongs in, or the neighbour most like it."""
    groups = [model]
    for part in place[:-1]:
        inner = [
            info.annotation for group in groups for name, info in group.model_fields.items() if name == part
        ]
        tagged = [group for group in groups if part in _tags(group)] if groups[1:] else []
        groups = tagged or [nested for annotation in inner for nested in _models(annotation)] or groups
    name = str(place[-1])
    for outer, info in groups[0].model_fields.items():
        if name in getattr(info.annotation, "model_fields", {}):
            return f"Did you mean '{outer}.{name}'?"
    return suggestion(name, list(groups[0].model_fields))
