"""Folders of images, labelled by their subfolders, by a list, or by masks."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.adapting import obeying_subclass
from shardkit.core.fields import Array, Image
from shardkit.core.origins import recorded
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import Source
from shardkit.pixels.preparing import Encoding, Pictures, Preparation
from shardkit.sources.images import layouts
from shardkit.sources.images.beside import on_unread_files
from shardkit.sources.images.files import AnnotatedOn, ImageFiles
from shardkit.sources.images.listing import find_images
from shardkit.sources.images.masks import mask_field, read_mask
from shardkit.sources.labelling.annotations import Annotations
from shardkit.sources.labelling.labelled import label_files
from shardkit.sources.labelling.request import Found, Request, as_names
from shardkit.sources.labelling.stratifying import stratified
from shardkit.sources.labelling.table import RowOrder
from shardkit.storage import paths


class ImageFolder(ImageFiles):
    """The images below one or more folders.

    Samples have `image` (H, W, 3) uint8, upright RGB, and `label`, the place of the image's
    class in `attrs["classes"]`, sorted by default. A flat folder has no `label`. `__key__` is the
    relative path without its suffix, which is kept where two keys would collide. Folders such as
    train/ and val/ become `splits`, which share one class list.

    Args:
        inputs: Folders, files, globs or brace patterns. Files that are named directly count as
            lying in the deepest folder that holds them all.
        pattern: The layout, such as "{split}/{label}/*.jpg", in place of any guess; `{key}` sets
            the key. Of several patterns, the first that matches a file counts.
        labels: A "path label" list, or a CSV, TSV or JSON Lines file. Numbers stay as they are.
            Several, such as train.csv and val.csv, are splits.
        label_column: Its column with the labels, by name or by number from 1.
        path_column: Its column with the images' names, likewise.
        row_order: For a list of labels alone, whether 10.jpg comes before 2.jpg, as "text", or
            after it, as "numeric".
        columns: Columns to keep as fields of their names, or "*" for all. Without `labels`, they
            are those of Hugging Face's metadata.jsonl or metadata.csv.
        multi_label: Whether an image may have several classes, which makes `label` an array.
            By default, labels that look like lists are refused.
        sidecars: Suffixes, such as "txt", of files named like the images, to keep as fields.
        classes: The classes in the order of their numbers: a list, a file, or another dataset.
        class_depth: How many levels of folders make a class's name.
        first_label: The number of the first class.
        split_folders: Whether the first-level folders are splits; by default their names tell.
        masks: Files paired with the images by name, for the field `mask`. A folder called masks/
            beside one called images/ is found by itself.
        mask_suffix: Files whose names end like this, such as "_mask", are the masks.
        mask_pattern: Files that match it are the masks, paired by the parts that `pattern` shares.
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
        pattern: str | Sequence[str] | None = None,
        labels: paths.Inputs | None = None,
        label_column: str | int | None = None,
        path_column: str | int | None = None,
        row_order: RowOrder | None = None,
        columns: str | Sequence[str] | None = None,
        multi_label: bool | None = None,
        sidecars: str | Sequence[str] | None = None,
        classes: paths.PathLike | Iterable[str] | None = None,
        class_depth: int = 1,
        first_label: int = 0,
        split_folders: bool | None = None,
        masks: paths.Inputs | None = None,
        mask_suffix: str | None = None,
        mask_pattern: str | None = None,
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
        request = Request(
            labels=labels,
            label_column=label_column,
            path_column=path_column,
            row_order=row_order,
            columns=as_names(columns),
            multi_label=multi_label,
            classes=classes,
            class_depth=class_depth,
            first_label=first_label,
            split_folders=split_folders,
        )
        patterns = [pattern] if isinstance(pattern, str) else list(pattern or ())
        suffixes = [suffix.lstrip(".") for suffix in as_names(sidecars)]
        listing = find_images(inputs)
        where = paths.listed(inputs)[0]
        selection = layouts.select(where, listing, patterns, masks, mask_suffix, mask_pattern)
        is_guess = not (patterns or selection.masks or labels)
        if is_guess and not suffixes:
            layouts.refuse_boxes(where, listing)

        found = Found(where, listing.names, listing.empty_folders, listing.others)
        labelled = label_files(found, request, selection.layout(where, request))
        if is_guess:
            selection.notes += layouts.check_class_folders(found, labelled.labelling.numbering)
        selection.keep(labelled.places)
        found = dataclasses.replace(found, names=listing.names)
        self.files, self._keys = listing.files, selection.keys(labelled.splits)
        self._annotations = Annotations.of(labelled, found, suffixes)
        read = {*labelled.tables, *self._annotations.sidecar_files()}
        self._take_masks(selection, mask_dtype)

        self.attrs, self.faults = labelled.labelling.numbering.attrs, selection.faults
        self.schema = self._schema()
        self.notes = [
            *on_unread_files(listing, found, read),
            *selection.notes,
            *([] if labels else layouts.on_image_sets(found)),
            *self._describe(listing.names),
        ]

    def _take_masks(self, selection: layouts.Selection, dtype: DTypeLike | None) -> None:
        """Give each image its mask, if the layout has masks, and drop the images that have none."""
        self._masks: list[str] = []
        self._mask_field: Array | None = None
        if selection.masks:
            paired = selection.mask_of_each()
            self._keep(np.array(list(paired)))
            selection.keep(list(paired))
            self._masks = list(paired.values())
            self._mask_field = mask_field(self._masks, dtype)

    def _describe(self, names: Sequence[str]) -> Iterator[str]:
        yield from self._annotations.describe(names)
        if self._masks:
            mask = "/".join(paths.without_query(self._masks[0]).split("/")[-2:])
            yield f"For example, {names[0]} has the mask {mask}"

    @property
    def labels(self) -> NDArray[Any]:
        """Each image's label, or with `multi_label` its list of them."""
        return self._annotations.labelling.labels

    @labels.setter
    def labels(self, labels: NDArray[Any]) -> None:
        self._annotations = self._annotations.with_labels(labels)

    def _schema(self) -> Schema:
        mask = {"mask": self._mask_field} if self._mask_field else {}
        return Schema(self._annotations.fields({"image": Image()}, mask))

    def _keep(self, places: Indices) -> None:
        kept = places.tolist()
        self.files, self._keys = _at(self.files, kept), _at(self._keys, kept)
        self._masks, self._annotations = _at(self._masks, kept), self._annotations.at(places)

    def _part(self, places: Indices) -> "ImageFolder":
        """A source of some of the images, which has no splits of its own."""
        part = copy.copy(self)
        part._annotations = dataclasses.replace(self._annotations, splits=[])
        part._keep(places)
        part.schema = part._schema()
        return part

    @property
    @override
    @recorded
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return obeying_subclass(self, self._split_folders())

    def _split_folders(self) -> dict[str, "ImageFolder"]:
        names, split_of = np.unique(self._annotations.splits, return_inverse=True)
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
        dealt = stratified(whole._annotations.labelling.strata(), fractions, seed)
        divided = {name: whole._part(places) for name, places in dealt.items()}
        return obeying_subclass(self, divided | given)

    @override
    def annotation_files(self) -> Sequence[str]:
        return [*self._masks, *self._annotations.sidecar_files()]

    @override
    def annotation_state(self, indices: Indices) -> object:
        masks = _at(self._masks, indices.tolist())
        return self._annotations.state(indices), masks, paths.states_of(masks)

    @override
    def annotate(
        self, indices: Indices, pictures: Pictures, columns: Columns, slots: Indices
    ) -> None:
        self._annotations.fill(indices, columns, slots)
        if "mask" in columns and self._mask_field:
            masks = [
                read_mask(self._masks[index], self._mask_field, picture, self._annotated_on)
                for index, picture in zip(indices.tolist(), pictures, strict=True)
            ]
            scatter(columns["mask"], slots, masks)


def _at(values: list[str], places: Sequence[int]) -> list[str]:
    """Some entries of a list that has one for each image, or is empty since it does not apply."""
    return [values[place] for place in places] if values else []
