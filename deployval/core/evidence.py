"""What is kept of each image, as columns. Everything that judges a model reads only this."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deployval.core.arrays import Array
from deployval.core.truths import ImageRef

# One image's share of each column: a numeric array whose first axis may have any length.
Row = Mapping[str, Array]


@dataclass(frozen=True)
class Evidence:
    images: Sequence[ImageRef]
    columns: Mapping[str, Array]  # the images' rows, joined along the first axis
    counts: Mapping[str, Array]  # for each column, how long each image's share is

    @staticmethod
    def from_rows(rows: Iterable[tuple[ImageRef, Row]]) -> Evidence:
        """Ordered by the images' places in the dataset, so that equal scores always rank alike."""
        ordered = sorted(rows, key=lambda pair: pair[0].index)
        names = dict.fromkeys(name for _, row in ordered for name in row)
        columns = {n: _joined([row[n] for _, row in ordered if n in row]) for n in names}
        counts = {n: np.array([len(row.get(n, ())) for _, row in ordered], "i8") for n in names}
        return Evidence([image for image, _ in ordered], columns, counts)

    @staticmethod
    def join(parts: Sequence[Evidence]) -> Evidence:
        if len(parts) == 1:
            return parts[0]
        images = [image for part in parts for image in part.images]
        order = np.argsort([image.index for image in images], kind="stable")
        columns, counts = {}, {}
        for name in dict.fromkeys(name for part in parts for name in part.columns):
            column = _joined([part[name] for part in parts if name in part])
            shares = np.concatenate([part.count(name) for part in parts])
            columns[name], counts[name] = column[_rows_of(shares, order)], shares[order]
        return Evidence([images[place] for place in order], columns, counts)

    def __len__(self) -> int:
        return len(self.images)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def count(self, name: str) -> Array:
        return self.counts[name] if name in self else np.zeros(len(self), np.int64)

    def owners(self, name: str) -> Array:
        """For each entry of a column, the place of its image in `images`."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.counts[name])

    def row(self, place: int) -> dict[str, Array]:
        return {
            name: self.columns[name][starts[place] : starts[place + 1]]
            for name, starts in self._starts.items()
        }

    def take(self, places: Array) -> Evidence:
        """The images at these places; one that is named twice counts twice."""
        return Evidence(
            [self.images[place] for place in places],
            {n: column[_rows_of(self.counts[n], places)] for n, column in self.columns.items()},
            {name: counts[places] for name, counts in self.counts.items()},
        )

    @cached_property
    def _starts(self) -> dict[str, list[int]]:
        return {name: [0, *np.cumsum(counts).tolist()] for name, counts in self.counts.items()}


def _joined(arrays: Sequence[Array]) -> Array:
    # An empty share may not know its width or type, as with the keypoints of no object.
    return np.concatenate([array for array in arrays if len(array)] or arrays[:1])


def _rows_of(counts: Array, places: Array) -> Array:
    starts, wanted = (np.cumsum(counts) - counts)[places], counts[places]
    return np.repeat(starts - (np.cumsum(wanted) - wanted), wanted) + np.arange(wanted.sum())


def pack_bytes(name: str, items: Sequence[bytes] | Array) -> dict[str, Array]:
    """Byte strings as two numeric columns, so that a run needs no pickle."""
    return {
        name: np.frombuffer(b"".join(items), np.uint8),
        f"{name}_lengths": np.array([len(item) for item in items], np.int32),
    }


def unpack_bytes(name: str, columns: Row) -> Array:
    """What `pack_bytes` was given, as an array of objects."""
    content, lengths = columns[name].tobytes(), columns[f"{name}_lengths"]
    ends = np.cumsum(lengths, dtype=np.int64).tolist()
    items = np.empty(len(ends), object)
    items[:] = [content[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return items
