"""Images with a map of their edges and, optionally, a mask of the pixels that count."""

from __future__ import annotations

from functools import partial

from deployval.core.maps import DenseMap
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Target, open_split
from deployval.datasets.dense.files import one_channel
from deployval.datasets.dense.shares import as_shares


def read(request: DatasetRequest) -> Dataset:
    split = open_split(request)
    extension = "." + split.text("edge_extension", "png").strip().lstrip(".").lower()
    edges = Target(
        split.folder("edges_dir", "edges"), (extension,), (split.text("edge_stem_suffix", ""),)
    )
    masks = Target(split.folder("masks_dir", "masks"), required=False)
    # A dataset may well call its edge maps masks.
    targets = [edges] if masks.folder == edges.folder else [edges, masks]
    invert = split.config.flag("edge_invert")
    return split.paired(targets, partial(_decode, invert), invert)


def _decode(invert: bool, pair: Pair) -> DenseMap:
    edges = as_shares(one_channel(pair.read(), pair.path(), "edge strengths"), pair.path())
    return DenseMap(1 - edges if invert else edges, pair.mask(1) if pair.files[1:] else None)
