"""Folders of images, labelled by their subfolders, by a list, or by masks."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import whole_number
from shardkit.core.adapting import obeying_subclass
from shardkit.core.fields import Array, Field, Image, Nullable, Scalar
from shardkit.core.origins import recorded
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import Source
from shardkit.pixels.preparing import Encoding, Pictures, Preparation
from shardkit.sources.images.files import AnnotatedOn, ImageFiles
from shardkit.sources.images.listing import find_images
from shardkit.sources.images.masks import mask_field, pair_masks, read_mask, take_masks
from shardkit.sources.labelling.classes import NO_LABEL, SingleLabels
from shardkit.sources.labelling.folders import read_folders
from shardkit.sources.labelling.folders import split_folders as splits_by_folder
from shardkit.sources.labelling.label_list import LabelList
from shardkit.sources.labelling.stratifying import stratified
from shardkit.storage import paths
from shardkit.storage.naming import keys_for


class ImageFolder(ImageFiles):
    """The images below one or more folders.

    Samples have `image` (H, W, 3) uint8, upright RGB, and `label`, the place of the image's
    class in `attrs["classes"]`, which is sorted. A flat folder has no `label`. `__key__` is the
    relative path without its suffix, which is kept where two keys would collide. Folders such as
    train/ and val/ become `splits`, which share one class list.

    Args:
        inputs: Folders, files, globs or brace patterns. Files that are named directly count as
            lying in the deepest folder that holds them all.
        labels: A "path label" list, or a CSV, TSV or JSON Lines file. Numbers stay as they are.
        label_column: Its column with the labels, by name or by number from 1.
        class_depth: How many levels of folders make a class's name.
        first_label: The number of the first class.
        split_folders: Whether the first-level folders are splits; by default their names tell.
        masks: Files paired with the images by name, for the field `mask`. A folder called masks/
            beside one called images/ is found by itself.
        mask_suffix: Files whose names end like this, such as "_mask", are the masks.
        mask_dtype: By default that of the files.
        annotated_on: Whether masks lie on the "file"'s pixels or on the "upright" picture, where
            rotation by EXIF leaves the size the same.
        max_side: Shrink larger images, keeping their shape.
        encoding: What an image that must change becomes. With "auto", a JPEG or lossy WebP gives
            a JPEG, and the rest stays "lossless". "jpeg" and "raw" apply to every image.
        quality: Of the JPEGs that are encoded.
        decode_all: Decode every image to check it, and not only those in doubt.
        restart_markers: Encode every JPEG again, with markers that make crops cheaper to decode.
            By default only those that are encoded anyway get them.
    """

    _following = ("mask",)

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        labels: paths.PathLike | None = None,
        label_column: str | int | None = None,
        class_depth: int = 1,
        first_label: int = 0,
        split_folders: bool | None = None,
        masks: paths.Inputs | None = None,
        mask_suffix: str | None = None,
        mask_dtype: DTypeLike | None = None,
        annotated_on: AnnotatedOn = "file",
        max_side: int | None = None,
        encoding: Encoding = "auto",
        quality: int = 95,
        decode_all: bool = False,
        restart_markers: bool | None = None,
    ) -> None:
        super().__init__(
            Preparation(max_side, encoding, quality, decode_all, restart_markers), annotated_on
        )
        if label_column is not None and labels is None:
            raise UsageError("a label column needs a file of labels; give --labels")
        depth = whole_number("class_depth", class_depth)
        listing = find_images(inputs)
        found_masks, names = take_masks(listing, masks, mask_suffix)
        where = paths.listed(inputs)[0]
        splits = splits_by_folder(where, names, split_folders) if labels or found_masks else []
        notes = list(listing.notes())
        faults: list[str] = []
        if labels is not None:
            table = LabelList(paths.locate(labels), listing.names, label_column)
            places, labelling = table.places, table.labelling
            listing.keep(places)
            names = _at(names, places)
            splits = table.splits or _at(splits, places)
        elif found_masks:
            labelling = SingleLabels(np.full(len(names), NO_LABEL))
        else:
            layout = read_folders(where, names, listing.empty_folders, split_folders, depth)
            splits, labelling = layout.splits, SingleLabels.of_names(layout.classes, layout.vacant)
            notes += [*layout.notes, *(f"Class {name} has no images" for name in layout.vacant)]
        if first_label:
            labelling.start_at(whole_number("first_label", first_label))

        self.files, self._keys = listing.files, keys_for(listing.names)
        self.labels, self._splits = labelling.labels, splits
        self._masks: list[str] = []
        self._mask_field: Array | None = None
        if found_masks:
            paired = pair_masks(listing, names, found_masks, notes, faults)
            self._keep(np.array(list(paired)))
            self._masks = list(paired.values())
            self._mask_field = mask_field(self._masks, mask_dtype)
        self.attrs = {"classes": labelling.classes} if labelling.classes else {}
        if first_label:
            self.attrs |= {"first_label": first_label}
        self.notes, self.faults = notes + labelling.notes, faults
        self.schema = self._schema()

    def _schema(self) -> Schema:
        fields: dict[str, Field] = {"image": Image()}
        has_label = self.labels != NO_LABEL
        if has_label.any():
            fields["label"] = Scalar("int64") if has_label.all() else Nullable(Scalar("int64"))
        if self._mask_field:
            fields["mask"] = self._mask_field
        return Schema(fields)

    def _keep(self, places: Indices) -> None:
        kept = places.tolist()
        self.files, self._keys = _at(self.files, kept), _at(self._keys, kept)
        self._masks, self._splits = _at(self._masks, kept), _at(self._splits, kept)
        self.labels = self.labels[places]

    def _part(self, places: Indices) -> "ImageFolder":
        """A source of some of the images, which has no splits of its own."""
        part = copy.copy(self)
        part._splits = []
        part._keep(places)
        part.schema = part._schema()
        return part

    @property
    @override
    @recorded
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return obeying_subclass(self, self._split_folders())

    def _split_folders(self) -> dict[str, "ImageFolder"]:
        names, split_of = np.unique(self._splits, return_inverse=True)
        return {
            name: self._part(np.flatnonzero(split_of == number))
            for number, name in enumerate(names.tolist())
        }

    @recorded
    def split(self, fractions: Mapping[str, float], *, seed: int = 0) -> dict[str, Source]:
        """Splits for `convert`, such as `{"train": 0.8, "val": 0.2}`, alike in their classes.

        If there are split folders, the one that `fractions` names is divided and the others stay.
        """
        given = self._split_folders()
        named = [name for name in given if name in fractions]
        if given and len(named) != 1:
            raise DataError(
                f"the input has the splits {', '.join(given)} already; "
                "name just one of them among the fractions, to divide it"
            )
        whole = given.pop(named[0]) if given else self
        dealt = stratified(whole.labels, fractions, seed)
        divided = {name: whole._part(places) for name, places in dealt.items()}
        return obeying_subclass(self, divided | given)

    @override
    def annotation_state(self, indices: Indices) -> object:
        masks = _at(self._masks, indices.tolist())
        return self.labels[indices].tolist(), masks, paths.states_of(masks)

    @override
    def annotate(
        self, indices: Indices, pictures: Pictures, columns: Columns, slots: Indices
    ) -> None:
        if "label" in columns:
            labels = self.labels[indices]
            if isinstance(columns["label"], list):  # The field is nullable.
                labels = np.array([None if each == NO_LABEL else each for each in labels], object)
            scatter(columns["label"], slots, labels)
        if "mask" in columns and self._mask_field:
            masks = [
                read_mask(self._masks[index], self._mask_field, picture, self._annotated_on)
                for index, picture in zip(indices.tolist(), pictures, strict=True)
            ]
            scatter(columns["mask"], slots, masks)


def _at(values: list[str], places: Sequence[int]) -> list[str]:
    """Some entries of a list that has one for each image, or is empty since it does not apply."""
    return [values[place] for place in places] if values else []
