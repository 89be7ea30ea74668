"""The layout of `--help`: options under headings, and commands with their whole summaries."""

import inspect
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import click
from typing_extensions import override

from shardkit.cli.shared import Command


class _Heading(NamedTuple):
    title: str
    is_last: bool


_headings: WeakKeyDictionary[click.Parameter, _Heading] = WeakKeyDictionary()


def heading(title: str, is_last: bool = False) -> Callable[[Command], Command]:
    """A decorator that heads the options written below it, down to the next heading.

    Headings are shown in the order in which they are written, except one that `is_last`.
    """

    def decorate(function: Command) -> Command:
        for option in getattr(function, "__click_params__", ()):
            _headings.setdefault(option, _Heading(title, is_last))
        return function

    return decorate


class ListingGroup(click.Group):
    """A group whose help gives each command's whole first sentence, which click would cut."""

    @override
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        first_paragraph = inspect.cleandoc(cmd.help or "").partition("\n\n")[0]
        cmd.short_help = cmd.short_help or " ".join(first_paragraph.split())
        super().add_command(cmd, name)


class HeadedCommand(click.Command):
    """A command whose help lists the options under their headings."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.params if isinstance(each, click.Option)]
        options.sort(key=lambda option: _headings[option].is_last)
        sections = {_headings[option].title: list[tuple[str, str]]() for option in options}
        last = _headings[options[-1]]
        for option in (*options, self.get_help_option(ctx)):
            if option and (record := option.get_help_record(ctx)):
                sections[_headings.get(option, last).title].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
