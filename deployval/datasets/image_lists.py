"""The images in folders and list files."""

from __future__ import annotations

import os
from pathlib import Path

from deployval.core.errors import DatasetError
from deployval.core.files import read_text
from deployval.datasets import paths


def is_listing(place: Path) -> bool:
    return place.suffix.lower() == ".txt"


def list_images(sources: list[Path], roots: tuple[Path, ...] = ()) -> list[Path]:
    """The images in folders and list files, each once, sorted as text."""
    images: dict[str, Path] = {}
    for source in sources:
        if source.is_dir():
            found = paths.list_files(source)
        elif source.suffix.lower() in paths.IMAGE_SUFFIXES:
            found = [source]
        else:
            found = _listed_images(source, roots)
        if not found:
            raise DatasetError(f"There are no images in {source}.")
        images.update((str(image), image) for image in found)
    return [images[name] for name in sorted(images)]


def _listed_images(listing: Path, roots: tuple[Path, ...]) -> list[Path]:
    lines = (line.strip().strip('"') for line in read_text(listing, DatasetError).splitlines())
    listed = [paths.user_path(line) for line in lines if line and not line.startswith("#")]
    finder = paths.FileFinder()

    def find(given: Path, bases: list[Path]) -> str | None:
        places = [base / given for base in bases]
        if given.parts[:1] == ("data",):  # CVAT and Darknet write from one level above
            places.append(listing.parent.joinpath(*given.parts[1:]))
        return next(filter(None, (finder.find(os.path.normpath(p)) for p in places)), None)

    # An image that is missing from its dataset must not be replaced by a namesake from another.
    bases = [listing.parent, *(root for root in roots if root in listing.parents)]
    if not any(find(given, bases) for given in listed if not given.is_absolute()):
        bases = [listing.parent, *roots, Path.cwd()]
    return [Path(find(given, bases) or paths.absolute(listing.parent / given)) for given in listed]


def split_lists(folder: Path) -> list[Path]:
    """Such as train.txt and valid.txt, unless they are the labels of images with those names."""

    def names_an_image(file: Path) -> bool:
        words = paths.first_bytes(file).decode("utf-8-sig", "replace").split()
        return any(Path(word.strip('"')).suffix.lower() in paths.IMAGE_SUFFIXES for word in words)

    files = (f for f in paths.children(folder) if is_listing(f) and paths.split_called(f.stem))
    return list(filter(names_an_image, files))
