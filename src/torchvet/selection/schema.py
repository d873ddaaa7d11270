"""JSON to named tuples and back, checked by their annotations. pydantic takes too long to import here."""

import math
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

Parsed = TypeVar("Parsed")

_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


def parse(kind: type[Parsed], value: object) -> Parsed:
    """Raises `ValueError`, naming the field. Fields that a later release adds are passed over."""
    return cast(Parsed, _parse(kind, value, ""))


def _parse(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return None if value is None else _parse(next(one for one in arguments if one is not NoneType), value, where)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{where} must be one of {', '.join(arguments)}, not {value!r:.40}")
        return value
    expected = dict if hasattr(origin, "_fields") else origin
    is_number = expected is float and type(value) in (int, float) and 0 <= value < math.inf
    if not (is_number or (type(value) is expected and expected is not float)):
        raise ValueError(f"{where or 'the content'} must be {_NAMES.get(expected, 'an object')}, not {value!r:.40}")
    if origin is list:
        return [_parse(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value)]
    if origin is dict:
        return {key: _parse(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if expected is not dict:
        return value
    prefix = f"{where}." if where else ""
    if missing := [name for name in origin._fields if name not in value and name not in origin._field_defaults]:
        raise ValueError(f"{prefix}{missing[0]} is missing")
    fields = origin.__annotations__.items()
    return origin(**{name: _parse(field, value[name], prefix + name) for name, field in fields if name in value})


def plain(value: Any) -> Any:
    """For JSON, without the fields that have their default."""
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        return {name: plain(item) for name, item in value._asdict().items() if defaults.get(name, ...) != item}
    return [plain(item) for item in value] if isinstance(value, list) else value
