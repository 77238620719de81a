"""Reads a command's options from its annotations. argparse does the rest, as it starts fastest."""

import argparse
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, NamedTuple, NoReturn, get_args, get_origin

from fastanom.errors import FastanomError, unknown


class Option:
    """Makes an annotated parameter an option. Its flag is the parameter's name unless given.

    A bool is a switch, a list can be repeated, and a parameter without a default is required.
    """

    def __init__(self, *flags: str, metavar: str | None = None, help: str) -> None:
        self.flags, self.metavar, self.help = flags, metavar, help


class Argument(Option):
    """Makes an annotated list take all the arguments that are not options."""


class Group(NamedTuple):
    """Commands under one name."""

    help: str
    commands: Mapping[str, Any]  # functions, and other groups


def describe_group(name: str, group: Group) -> str:
    lines = [f"Usage: {name} COMMAND [OPTIONS]", "", group.help, "", "Commands:"]
    for word, member in group.commands.items():
        about = member.help if isinstance(member, Group) else inspect.getdoc(member) or ""
        sentence = about.partition("\n")[0].partition(". ")[0].removesuffix(".")
        lines.append(textwrap.fill(f"  {word:9} {sentence}.", 80, subsequent_indent=" " * 12))
    return "\n".join([*lines, "", f"`{name} COMMAND --help` lists a command's options."])


def parse(name: str, function: Callable[..., None], arguments: Sequence[str]) -> dict[str, Any]:
    """The function's keyword arguments, from the words of a command line."""
    parser = _Parser(name, description=inspect.getdoc(function), allow_abbrev=False)
    takes_value = {"-h": False, "--help": False}
    for parameter in inspect.signature(function).parameters.values():
        takes_value |= _add(parser, parameter)
    # argparse would take a value such as -1e3 for an option, and wants the inputs side by side.
    options, inputs, words = [], [], iter(arguments)
    for word in words:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word == "--":
            inputs += list(words)
        elif word == "-" or not word.startswith("-"):
            inputs.append(word)
        elif flag not in takes_value:
            raise unknown("option", flag, takes_value)
        elif takes_value.get(word) and (value := next(words, None)) is not None:
            options += [f"{word}={value}"] if value else [word, value]
        else:
            options.append(word)
    return vars(parser.parse_args([*options, "--", *inputs] if inputs else options))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FastanomError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _add(parser: _Parser, parameter: inspect.Parameter) -> dict[str, bool]:
    """Add one parameter, and tell for each of its flags whether a value follows it."""
    kind, option = get_args(parameter.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    settings: dict[str, Any] = {"help": option.help.replace("%", "%%")}
    if isinstance(option, Argument):
        count = "+" if parameter.default is parameter.empty else "*"
        parser.add_argument(parameter.name, nargs=count, metavar=option.metavar, **settings)
        return {}
    if parameter.default is parameter.empty:
        settings["required"] = True
    elif parameter.default is not None and kind is not bool:
        settings["default"] = parameter.default
        settings["help"] += " [default: %(default)s]"
    if kind is bool:
        settings["action"] = "store_true"
    elif get_origin(kind) is list:
        settings.update(action="append", type=get_args(kind)[0], metavar=option.metavar)
    else:
        settings.update(type=kind, metavar=option.metavar)
    flags = option.flags or [f"--{parameter.name.replace('_', '-')}"]
    parser.add_argument(*flags, dest=parameter.name, **settings)
    return dict.fromkeys(flags, kind is not bool)
