"""Who is calling: for frameworks that wrap or drive a loader and tell it nothing."""

import inspect
import warnings
from types import FrameType


def frames() -> list[FrameType]:
    """The frames of the calls under way in this thread, from the caller's outwards."""
    found = []
    frame = inspect.currentframe()
    while frame and frame.f_back:
        frame = frame.f_back
        found.append(frame)
    return found


def module_of(frame: FrameType) -> str:
    """The name of the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__"))


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest line outside shardkit, however deep in a loader the cause was found."""
    level = 1
    for frame in frames():
        if module_of(frame).partition(".")[0] != "shardkit":
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
