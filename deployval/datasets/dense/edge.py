"""Images with a map of their edges and, optionally, a mask of the pixels that count."""

from __future__ import annotations

from functools import partial

from deployval.core.errors import DatasetError
from deployval.core.maps import DenseMap
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.dense import Pair, Target, open_split
from deployval.datasets.dense.files import one_channel
from deployval.datasets.dense.shares import as_shares

_MOST_EDGES = 0.8  # past this share of its pixels, a map is a negative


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
    edges = 1 - edges if invert else edges
    if (share := (edges >= 0.5).mean()) > _MOST_EDGES:
        raise DatasetError(
            f"{pair.path()} marks {share:.0%} of its pixels as edges. If edges are "
            f"{'white' if invert else 'black'} in it, set edge_invert: {str(not invert).lower()}."
        )
    return DenseMap(edges, pair.mask(1) if pair.files[1:] else None)
