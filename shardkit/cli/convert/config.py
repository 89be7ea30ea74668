"""`--config FILE.toml`: a command's options under the names of their flags."""

import difflib
from typing import Any

import click

from shardkit.base.errors import UsageError


def load_config(context: click.Context, parameter: click.Parameter, given: str | None) -> None:
    """Make a TOML file's values the command's defaults, so that the command line wins."""
    if given is None:
        return
    import tomllib

    from shardkit.storage.paths import locate
    from shardkit.storage.text import read_text

    try:
        content = tomllib.loads(read_text(locate(given)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{given} is not valid TOML ({error}); mend it there") from None
    parameters = _by_name(context.command)
    for table in ("convert", context.command.name):  # Options may stand under [convert.images].
        if isinstance(content.get(str(table)), dict):
            content |= content.pop(str(table))
    context.default_map = defaults = {}
    for key, value in content.items():
        found = parameters.get(key.lstrip("-").replace("_", "-"))
        if found is None:
            close = difflib.get_close_matches(key, parameters, 1)
            hint = (
                f"did you mean {close[0]!r}?" if close else f"see `{context.command_path} --help`"
            )
            raise UsageError(f"{given}: there is no option {key!r}; {hint}")
        if found.name in defaults:
            raise UsageError(f"{given}: {key!r} is given twice; keep one")
        defaults[str(found.name)] = _as_typed(found, value)
        try:
            found.type_cast_value(context, defaults[str(found.name)])
        except click.BadParameter as error:
            raise UsageError(f"{given}: {key}: {error.message}") from None


def _by_name(command: click.Command) -> dict[str, click.Parameter]:
    """A command's parameters by the keys that a file may use for them."""
    arguments, flags = {}, {}
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            arguments["input"] = arguments["inputs"] = parameter
        elif parameter.expose_value:
            for flag in parameter.opts:
                if flag.startswith("--"):
                    flags[flag.removeprefix("--")] = parameter
    return arguments | flags


def _as_typed(parameter: click.Parameter, value: Any) -> str | list[str]:
    """A TOML value as it would be typed, so that it is checked and parsed the same way."""
    takes_ranges = parameter.name in ("clip", "scale")  # Their pairs are typed as LOW:HIGH.
    if parameter.name == "layer" and isinstance(value, dict):  # A path may hold commas.
        lists = {key: item if isinstance(item, list) else [item] for key, item in value.items()}
        value = [f"{key}={path}" for key, listed in lists.items() for path in listed]
    elif isinstance(value, dict):
        joint = ":" if takes_ranges else ","
        value = [f"{key}={_text(item, joint)}" for key, item in value.items()]
    elif takes_ranges and isinstance(value, list) and not isinstance(value[0], str):
        value = _text(value, ":")
    if parameter.multiple or parameter.nargs < 0:
        items = value if isinstance(value, list) else [value]
        return [_text(item) for item in items]
    if parameter.name in ("history", "lead") and isinstance(value, list):
        return f"{_text(value)},"  # The comma keeps even a single duration a list.
    return _text(value)


def _text(value: Any, joint: str = ",") -> str:
    if isinstance(value, list):
        return joint.join(map(_text, value))
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
