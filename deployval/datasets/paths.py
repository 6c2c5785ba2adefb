"""Finding a dataset, its images, and the files that belong to them."""

from __future__ import annotations

import contextlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from deployval.core.errors import DatasetError
from deployval.datasets.dataset import DatasetRequest, ImageEntry, Problem

# Some cannot be decoded. They are listed so that they are reported, not passed over.
_IMAGE_FORMATS = (
    "jpg jpeg jpe jfif png bmp gif tif tiff webp pfm ppm pgm avif jp2 mpo dng heic heif"
)
IMAGE_SUFFIXES = frozenset(f".{name}" for name in _IMAGE_FORMATS.split())
YAML_SUFFIXES = (".yaml", ".yml")
MAX_ROUTES = 256

SPLITS = ("val", "test", "train")
SPLIT_WORDS = {"val": "val", "valid": "val", "validation": "val", "test": "test", "train": "train"}

_SPLIT_NAME = re.compile(r"(val|valid|validation|test|train)(?:ing)?(?:[-_ ]?(?:\d{4}|set))?")
_CLUTTER = frozenset({"__MACOSX", "@eaDir"})


def split_spellings(split: str) -> tuple[str, ...]:
    return tuple(word for word, meant in SPLIT_WORDS.items() if meant == split)


def split_called(name: str) -> str | None:
    """The split that a name such as Valid, training or val2017 stands for."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return SPLIT_WORDS[match[1]] if match else None


def split_of_file(file: Path) -> str | None:
    """The first split among the words of a name such as instances_val2017.json."""
    return next(filter(None, map(split_called, re.findall("[a-z]+", file.stem.lower()))), None)


def is_validation_split(source: Path) -> bool:
    """Whether a file or folder is, by its name, the validation split and nothing else."""
    if any(item.suffix.lower() in YAML_SUFFIXES for item in (source, *children(source))):
        return False
    if not source.is_dir():
        return (split_of_file(source) or split_called(source.parent.name)) == "val"
    return split_called(source.name) == "val" and not split_folders(source)


def split_folders(root: Path) -> list[Path]:
    return [root / e.name for e in scan(root) if split_called(e.name) and e.is_dir()]


def split_folder(root: Path, split: str) -> Path | None:
    """The split's folder in `root`; None if `root` is not divided into splits."""
    folders = split_folders(root)
    return choose_split(folders, split, "folder") if folders else None


def choose_split(places: Sequence[Path], split: str, kind: str) -> Path:
    """Of the folders or files that are each named after a split, the one for `split`."""
    fitting = [place for place in places if split_called(place.stem) == split]
    for word in split_spellings(split):
        if plain := [place for place in fitting if place.stem.lower() == word]:
            return plain[-1]
    if len(fitting) == 1:
        return fitting[0]
    root, held = places[0].parent, ", ".join(place.name for place in fitting or places)
    if fitting:
        raise DatasetError(f"{root} has several `{split}` {kind}s ({held}). Name one of them.")
    raise DatasetError(f"{root} has no `{split}` {kind}, only {held}. Choose one with --split.")


def datasets_folder() -> Path:
    return user_path(os.environ.get("DEPLOYVAL_DATASETS_DIR") or "~/datasets")


def user_path(text: str | Path) -> Path:
    """A path as it was typed or saved on any system."""
    return Path(os.path.expanduser(str(text).strip().replace("\\", "/")))  # noqa: PTH111


def absolute(path: Path) -> Path:
    """Keeps symbolic links, since labels lie beside a link and not beside its target."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def first_existing(places: Iterable[Path], what: str, advice: str = "") -> Path:
    tried = list(dict.fromkeys(map(absolute, places)))
    for place in tried:
        if os.path.exists(place):  # noqa: PTH110 (Path.exists raises on impossible names)
            return place
    listing = "".join(f"\n  {place}" for place in tried)
    raise DatasetError(f"Cannot find {what}. Tried:{listing}" + (f"\n{advice}" if advice else ""))


def find_data(data: str | Path) -> Path:
    """The file or folder that `data` names, in the working folder or the datasets folder."""
    if not str(data).strip():
        raise DatasetError("data is empty; expected a dataset YAML, a COCO JSON or a folder.")
    given = user_path(data)
    places = [Path(data), given, datasets_folder() / given]
    if given.suffix.lower() in YAML_SUFFIXES and len(given.parts) == 1:
        places += [datasets_folder() / given.stem / name for name in (given.name, "data.yaml")]
    advice = "Datasets are never downloaded. DEPLOYVAL_DATASETS_DIR sets the datasets folder."
    return first_existing(places, f"the dataset {data}", advice)


def given_images(request: DatasetRequest) -> Path | None:
    """The place that the `images` option names."""
    if request.images is None:
        return None
    places = [Path(request.images), user_path(request.images)]
    return first_existing(places, f"images={request.images}")


def folded(name: str) -> str:
    """Equal for names that Windows and macOS take for the same file."""
    return unicodedata.normalize("NFC", name).casefold()


def children(folder: Path) -> list[Path]:
    """Sorted, without hidden files and archivers' clutter; empty if there is no such folder."""
    return [folder / entry.name for entry in scan(folder)]


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that `folder` holds, in any letter case."""
    held = [entry.name for entry in scan(folder)]
    by_folded = {folded(name): name for name in held}
    found = (name if name in held else by_folded.get(folded(name)) for name in names)
    return next((folder / name for name in found if name), None)


def list_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Every file below `folder` that has one of the lower-case `suffixes`, sorted as text."""
    found: list[Path] = []
    visits: Counter[Path] = Counter()
    pending: list[tuple[Path, frozenset[Path]]] = [(folder, frozenset())]
    while pending:
        current, ancestors = pending.pop()
        real = Path(os.path.realpath(current))
        if real in ancestors:  # a link that leads back up
            continue
        visits[real] += 1
        if visits[real] > MAX_ROUTES:  # links among links multiply without end
            raise DatasetError(
                f"Symbolic links below {folder} lead to {real} in more than {MAX_ROUTES} ways. "
                "Name the folder that holds only the dataset."
            )
        for entry in scan(current):
            if entry.is_dir():
                pending.append((current / entry.name, ancestors | {real}))
            elif entry.name[entry.name.rfind(".") :].lower() in suffixes:
                found.append(current / entry.name)
    return sorted(found, key=str)


def scan(folder: Path) -> list[os.DirEntry[str]]:
    """As `children`, without the cost of a Path for each."""
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name not in _CLUTTER]
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return []
    except OSError as failure:
        raise DatasetError(f"{folder} cannot be listed: {failure.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)


def first_bytes(file: Path) -> bytes:
    """Enough to tell what kind of file it is; empty if it cannot be read."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(4096)
    return b""


def swap_component(path: Path, old: str, new: str) -> Path | None:
    """`path` with its last component called `old`, in any letter case, replaced; else None."""
    parts = path.parts
    for place in reversed(range(len(parts))):
        if parts[place].lower() == old.lower():
            return Path(*parts[:place], new, *parts[place + 1 :])
    return None


class FileFinder:
    """Finds files whatever their letter case or Unicode form, listing each folder once."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[str, frozenset[str], dict[str, str | None]]] = {}

    def find(self, path: str | Path) -> str | None:
        """The absolute `path` as the disk spells it; None if it is missing or ambiguous."""
        folder, name = os.path.split(path)
        if not name:
            return folder
        if folder not in self._listings:
            self._listings[folder] = self._list(folder)
        real_folder, names, by_folded = self._listings[folder]
        found = name if name in names else by_folded.get(folded(name))
        return found and f"{real_folder}{os.sep}{found}"

    def _list(self, folder: str) -> tuple[str, frozenset[str], dict[str, str | None]]:
        real = folder
        if not os.path.isdir(folder):  # noqa: PTH112
            real = (folder.count(os.sep) < 64 and self.find(folder)) or folder
        try:
            names = os.listdir(real)  # noqa: PTH208
        except PermissionError:
            raise DatasetError(f"{real} cannot be listed: permission denied.") from None
        except (OSError, ValueError):
            names = []
        by_folded: dict[str, str | None] = {}
        for name in names:
            key = folded(name)
            by_folded[key] = None if key in by_folded else name
        return real.rstrip(os.sep), frozenset(names), by_folded


def common_folder(files: Sequence[Path]) -> Path:
    folders = {str(file).rpartition(os.sep)[0] or os.sep for file in files}
    return Path(os.path.commonpath(list(folders)))


def numbered_entries(images: Sequence[Path]) -> tuple[Path, list[ImageEntry]]:
    """The folder that holds all `images`, and entries whose ids are their places in the list."""
    root = common_folder(images)
    skip = len(str(root).rstrip(os.sep)) + 1
    return root, [
        ImageEntry(index, str(image)[skip:].replace(os.sep, "/"), image)
        for index, image in enumerate(images)
    ]


MISSING_IMAGE = "the image is listed but does not exist."


def missing_images(entries: Sequence[ImageEntry]) -> list[Problem]:
    return [
        Problem(str(entry.path), MISSING_IMAGE, index=index)
        for index, entry in enumerate(entries)
        if not os.path.isfile(entry.path)  # noqa: PTH113
    ]


def problem_from(failure: DatasetError, file: str | Path, index: int | None) -> Problem:
    """A Problem from an error whose message starts with the file's name."""
    message = str(failure).removeprefix(str(file)).lstrip(",: ")
    place, _, rest = message.partition(": ")
    if place.startswith("line ") and place[5:].isdecimal():
        return Problem(str(file), rest, int(place[5:]), index)
    is_predicate = str(failure).startswith(f"{file} ")
    return Problem(str(file), f"it {message}" if is_predicate else message, index=index)
