"""What a loader is asked to do to samples, and the assembler that does it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType

from shardkit.base.errors import UsageError
from shardkit.base.on_error import OnError, require_on_error
from shardkit.core.source import Source
from shardkit.loaders.assembly import Assembler
from shardkit.loaders.column_assembly import ColumnAssembler
from shardkit.loaders.sample_assembly import SampleAssembler, SampleTransform
from shardkit.transforms.arrangement import Arrangement, Transforms
from shardkit.transforms.groups import Member
from shardkit.transforms.handover import Abilities, hand_over


@dataclass(frozen=True)
class Recipe:
    """The arguments of `Loader` that decide what is in a batch's rows."""

    transforms: Transforms | None
    sample_transform: SampleTransform | None
    fast: bool
    on_error: OnError

    def __post_init__(self) -> None:
        require_on_error(self.on_error)
        if isinstance(self.transforms, MappingProxyType):  # Another loader's; it cannot be pickled.
            object.__setattr__(self, "transforms", dict(self.transforms))

    @property
    def shown_transforms(self) -> Transforms | None:
        """The transforms in a form that cannot be changed, since a change would have no effect."""
        return None if self.transforms is None else MappingProxyType(self.transforms)

    def assembler(
        self,
        source: Source,
        defers: Callable[[Member], bool] | None = None,
        device: Abilities | None = None,
    ) -> Assembler:
        """The assembler of these batches from a source. Raises if the transforms do not suit it.

        The images for which `defers` is true are left for the caller to decode. With a `device`,
        the columns that it can finish are left `Unfinished`.
        """
        function = self.sample_transform
        arrangement = Arrangement(source, self.transforms, self.fast, function is not None)
        if function is None:
            for member in arrangement.members:
                if defers and defers(member):
                    member.defer()
            stored = hand_over(source, arrangement, device) if device else source
            return ColumnAssembler(source, arrangement, self.on_error == "skip", stored)
        if not callable(function):
            raise UsageError("sample_transform is a function of a sample and a random generator")
        return SampleAssembler(source, arrangement, self.on_error == "skip", function, self.fast)
