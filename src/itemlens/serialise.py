"""Dataclasses to JSON and back, led by their annotations alone, so that a file can name no class and run no code.

A field may hold a bool, int, float, str, Literal, array of floats, dataclass, `X | None`, tuple, or dict with str keys.
`Any` stands for JSON's own values. A field that a file lacks takes its default, which is how older files open.
"""

import json
import math
import re
import types
from collections.abc import Callable, Hashable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

Value = TypeVar("Value")
Converter = Callable[[Any], Any]
_NOT_FINITE = ("nan", "inf", "-inf")
"""As text, since JSON has no such numbers."""
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def to_json(value: Any) -> bytes:
    return (
        json.dumps(_encoder(cast(Hashable, type(value)))(value), allow_nan=False, separators=(",", ":")).encode()
        + b"\n"
    )


def from_json(kind: type[Value], content: bytes) -> Value:
    """Raises ValueError, with the place of the fault, if the content is not a `kind`."""
    try:
        return _decoder(cast(Hashable, kind))(json.loads(content))
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _is_array(kind: Any) -> bool:
    origin = get_origin(kind)
    return origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray"


def _optional(kind: Any) -> Any:
    """The X of `X | None`, or None for any other kind."""
    if get_origin(kind) not in (types.UnionType, Union):
        return None
    (present,) = set(get_args(kind)) - {type(None)}
    return present


def _container(kind: Any, converter_of: Callable[[Any], Converter], sequence: type) -> Converter:
    """What is the same in both directions."""
    origin = get_origin(kind)
    arguments = get_args(kind)
    if present := _optional(kind):
        convert = converter_of(present)
        return lambda value: None if value is None else convert(value)
    if origin is dict:
        convert = converter_of(arguments[1])
        convert_key = converter_of(str)
        return lambda value: {convert_key(key): convert(entry) for key, entry in _checked(value, dict).items()}
    if origin is tuple and arguments[-1] is Ellipsis:
        convert = converter_of(arguments[0])
        return lambda value: sequence(map(convert, _checked(value, list, tuple)))
    if origin is tuple:
        converters = [*map(converter_of, arguments)]
        return lambda value: sequence(
            f(entry) for f, entry in zip(converters, _checked(value, list, tuple), strict=True)
        )
    raise NotImplementedError(f"a field of type {kind} cannot be saved")


def _checked(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"found {type(value).__name__} in place of {kinds[0].__name__}")
    return value


def _encode_float(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def _encode_array(array: Any) -> list[Any]:
    entries = array.astype(float).astype(object)
    is_odd = ~np.isfinite(array)
    entries[is_odd] = array[is_odd].astype(str)
    return entries.tolist()


def _encode_any(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_encode_any, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@cache
def _encoder(kind: Any) -> Converter:
    simple: dict[Any, Converter] = {bool: bool, int: int, str: str, float: _encode_float, Any: _encode_any}
    if kind in simple:
        return simple[kind]
    if get_origin(kind) is Literal:
        return str
    if _is_array(kind):
        return _encode_array
    if not is_dataclass(kind):
        return _container(kind, _encoder, list)
    hints = get_type_hints(kind)
    members = [(field.name, field.default, _encoder(hints[field.name])) for field in fields(kind)]
    return lambda value: {
        name: encode(entry)
        for name, default, encode in members
        if (entry := getattr(value, name)) is not None or default is not None
    }


def _decode_float(value: Any) -> float:
    return float(value if value in _NOT_FINITE else _checked(value, float, int))


def _decode_text(value: Any) -> str:
    """Without the characters that could steer a terminal."""
    return _CONTROL.sub("", _checked(value, str))


def _decode_any(value: Any) -> Any:
    if type(value) is list:
        return [*map(_decode_any, value)]
    return _decode_text(value) if type(value) is str else _checked(value, float, int, bool, type(None))


def _decode_choice(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"found none of {', '.join(choices)}")
    return value


@cache
def _decoder(kind: Any) -> Converter:
    simple: dict[Any, Converter] = {str: _decode_text, float: _decode_float, Any: _decode_any}
    if kind in simple:
        return simple[kind]
    if kind in (bool, int):
        return lambda value: _checked(value, kind)
    if get_origin(kind) is Literal:
        return lambda value: _decode_choice(value, get_args(kind))
    if _is_array(kind):
        return lambda value: np.array(_checked(value, list), float)
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return _container(kind, _decoder, tuple)
    hints = get_type_hints(kind)
    decoders = {field.name: _decoder(hints[field.name]) for field in fields(kind)}
    required = {field.name for field in fields(kind) if field.default is field.default_factory is MISSING}

    def decode(value: Any) -> Any:
        if lacking := required - _checked(value, dict).keys():
            raise ValueError(f"{min(lacking)} is missing")
        members = {}
        for name in decoders.keys() & value.keys():
            try:
                members[name] = decoders[name](value[name])
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return kind(**members)

    return decode
