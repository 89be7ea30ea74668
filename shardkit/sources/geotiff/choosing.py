"""Which of the bands in a scene's files are its image, and which its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.base.errors import UsageError
from shardkit.sources.geotiff.conditions import Condition
from shardkit.sources.geotiff.labels.colours import class_map_for, may_hold_colours
from shardkit.sources.geotiff.layout.stacks import Stack
from shardkit.sources.geotiff.rasters import BandName, FileBand, in_dtype


@dataclass(frozen=True)
class BandChoice:
    """The bands that the user chose for the image and the labels. None means the default."""

    image: Sequence[BandName] | None
    label: BandName | None
    consulted: Sequence[BandName]
    """Further bands of the labels' raster that the class map reads."""
    nodata: float | None
    reads_colours: bool = False
    conditions: Sequence[Condition] = ()
    """Those of `--mask-where`."""

    @property
    def names(self) -> list[str]:
        """All the bands that were chosen by name and not by number."""
        chosen = [*(self.image or ()), self.label, *self.consulted]
        chosen += [condition.band for condition in self.conditions]
        return [band for band in chosen if isinstance(band, str)]

    def of_image(self, stack: Stack, has_label_files: bool) -> list[FileBand]:
        """The bands of the image in a stack."""
        if self.image:
            chosen = [each for name in self.image for each in stack.bands(name)]
        else:  # A model must not find its answer among its inputs.
            labels = {} if has_label_files else self.of_own_labels(stack)
            taken = [*labels.values(), *self.of_conditions(stack)]
            chosen = [each for each in stack.all_bands() if each not in taken]
        if not chosen:
            raise UsageError(f"{stack} has no band left for the image; choose some with --bands")
        dtypes = [each.band.dtype for each in chosen]
        if self.nodata is not None and all(in_dtype(self.nodata, each) is None for each in dtypes):
            raise UsageError(f"{stack} is {dtypes[0]}, which cannot hold --nodata {self.nodata}")
        return chosen

    def of_conditions(self, stack: Stack) -> list[FileBand]:
        """The quality band of each condition."""
        bands = [stack.band(condition.band) for condition in self.conditions]
        for condition, band in zip(self.conditions, bands, strict=True):
            condition.require_fit(band)
        return bands

    def of_own_labels(self, stack: Stack) -> dict[BandName, FileBand]:
        """The bands of a scene itself that its labels are made from, if any."""
        names = () if self.label is None else (self.label, *self.consulted)
        return {name: stack.band(name) for name in names}

    def of_label_file(self, stack: Stack) -> dict[BandName, FileBand]:
        """The bands of a label file that the labels are made from."""
        count = sum(not each.band.is_alpha for each in stack.all_bands())
        if self.label is None and count > 1:
            of_colours = class_map_for(stack.first)
            if of_colours:
                raise UsageError(
                    f"{stack} is a colour mask; give each colour its class, as in {of_colours}, "
                    "or say which band holds the labels with --label-band"
                )
            raise UsageError(
                f"{stack} has {count} bands; say which holds the labels with --label-band"
            )
        if self.reads_colours and not may_hold_colours(stack.first):
            raise UsageError(
                f"{stack} does not have a red, a green and a blue band of bytes; write the class "
                "map with its numbers in place of colours"
            )
        names = (1 if self.label is None else self.label, *self.consulted)
        return {name: stack.band(name) for name in names}
