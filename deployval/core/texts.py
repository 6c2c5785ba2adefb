"""Lines of text in an image, as a prediction or as a truth."""

from __future__ import annotations

from dataclasses import dataclass

from deployval.core.arrays import Array

UNREADABLE = "###"  # a labeled region that is neither to be found nor wrong to find


@dataclass(frozen=True)
class Texts:
    quads: Array  # n x 4 x (x, y), float32, in the image's pixels
    texts: tuple[str, ...]  # all empty until a recognizer has read them

    def __len__(self) -> int:
        return len(self.texts)

    def relabeled(self, table: Array) -> Texts:
        return self
