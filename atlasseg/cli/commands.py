"""Declares a command, with its example, `--verbose` and any groups of shared options."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import Parameter
from typing import Any, TypeVar

import typer

from atlasseg.cli.options import Verbose

_Function = TypeVar("_Function", bound=Callable[..., None])
_VERBOSE = Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)


def command_group(summary: str, *examples: str) -> typer.Typer:
    """A command that has subcommands."""
    return typer.Typer(
        help=summary,
        epilog=_epilog(*examples),
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def command(group: typer.Typer, *examples: str) -> Callable[[_Function], _Function]:
    """Add a function to the group. A parameter that is a dataclass gives an option per field."""

    def register(function: _Function) -> _Function:
        add = group.command(function.__name__, help=function.__doc__, epilog=_epilog(*examples))
        add(_flattened(function))
        return function

    return register


def _epilog(*examples: str) -> str:
    # "\b" keeps the paragraph from being wrapped, so that a line can be pasted.
    return "\n".join(["\b", "Example:", *(f"  atlasseg {example}" for example in examples)])


def _flattened(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer needs it, with one parameter for each option."""
    bundles: dict[str, Any] = {}
    parameters: list[Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            bundles[parameter.name] = parameter.annotation
            parameters += inspect.signature(bundles[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    def call(verbose: bool, **values: object) -> None:
        for name, bundle in bundles.items():
            values[name] = bundle(**{each.name: values.pop(each.name) for each in fields(bundle)})
        function(**values)

    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in (*parameters, _VERBOSE)]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
