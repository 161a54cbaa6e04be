"""Make click options from the fields of an options class, so that flags and keywords cannot drift apart."""

import dataclasses
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal

import click

from itemlens.options import Options


def _option(field: dataclasses.Field[Any]) -> click.Option:
    kind = field.type
    flag, about = field.name.replace("_", "-"), field.metadata["about"]
    if kind is bool:
        return click.Option(
            [f"--{flag}/--no-{flag}" if field.default else f"--{flag}"], is_flag=True, default=None, help=about
        )
    if field.default not in (None, ()):
        about += f" Default: {field.default}."
    inner = next((own for own in typing.get_args(kind) if typing.get_origin(own) is Literal), kind)
    choices = typing.get_args(inner) if typing.get_origin(inner) is Literal else ()
    # Values stay text here; the options class converts them, and words the errors, for the library too.
    metavar = field.metadata["shown"] or (f"[{'|'.join(choices)}]" if choices else "NUMBER")
    return click.Option([f"--{flag}"], multiple=typing.get_origin(kind) is tuple, metavar=metavar, help=about)


def flags_of(*kinds: type[Options], without: Iterable[str] = ()) -> Callable[[click.Command], click.Command]:
    """Add a flag for each field. Of fields that share a name, the first counts."""

    def add(command: click.Command) -> click.Command:
        taken = {*without, *(parameter.name for parameter in command.params)}
        for kind in kinds:
            for field in dataclasses.fields(kind):
                if field.name not in taken:
                    taken.add(field.name)
                    command.params.append(_option(field))
        return command

    return add


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, ())}
