"""A dataset YAML: its root, its splits and its class names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from deployval.core.class_names import tidy_name
from deployval.core.errors import DatasetError, abridged
from deployval.core.files import read_text
from deployval.core.yaml_files import read_yaml
from deployval.datasets import paths
from deployval.datasets.dataset import DatasetRequest
from deployval.datasets.image_lists import is_listing, list_images
from deployval.datasets.name_files import read_names

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class DatasetConfig:
    file: Path
    values: Mapping[str, Any]  # keys in lower case; every scalar is text or None
    roots: tuple[Path, ...]  # what its paths may be relative to, likeliest first

    def locate(self, value: Any, key: str) -> Path:
        """The existing file or folder that `value`, found under `key`, names."""
        return paths.first_existing(self.places(value, key), f"`{key}: {value}` of {self.file}")

    def places(self, value: Any, key: str) -> list[Path]:
        if not isinstance(value, str):
            raise DatasetError(f"{self.file}: `{key}` is {value!r:.80}; expected a path.")
        given = paths.user_path(value)
        # Roboflow writes ../valid/images for a folder that lies beside the YAML. The literal
        # reading comes second, since it could reach into another export unpacked one level up.
        spellings = [Path(*given.parts[1:]), given] if given.parts[:1] == ("..",) else [given]
        if "roboflow" not in self.values:
            spellings.reverse()
        return [paths.absolute(root / spelling) for root in self.roots for spelling in spellings]

    def for_split(self, key: str, split: str) -> Any:
        """The value of a key that is given once or for each split; None if it is absent."""
        value = self.values.get(key)
        return _split_value(value, split) if isinstance(value, dict) else value

    def has_split(self, split: str) -> bool:
        return bool(self.split_values(split))

    def splits(self) -> list[str]:
        return list(filter(self.has_split, paths.SPLITS))

    def root_of(self, split: str) -> Path | None:
        """The root that the split lies in; None if it is nowhere."""
        for root in filter(os.path.isdir, self.roots):
            if any(map(os.path.exists, replace(self, roots=(root,)).split_places(split))):
                return root
        return None

    def require_split(self, split: str) -> None:
        if not self.has_split(split):
            keys = abridged(key for key, held in self.values.items() if held)
            raise DatasetError(f"{self.file} has no `{split}` split. Its keys are: {keys}.")

    def split_values(self, split: str) -> list[Any]:
        value = _split_value(self.values, split) or []
        return value if isinstance(value, list) else [value]

    def split_places(self, split: str) -> list[Path]:
        """Everywhere that the split could be, whether it is there or not."""
        return [place for value in self.split_values(split) for place in self.places(value, split)]

    def split_sources(self, split: str) -> list[Path]:
        """The folders and list files of a split."""
        self.require_split(split)
        return [self.locate(value, split) for value in self.split_values(split)]

    def split_images(self, request: DatasetRequest) -> list[Path]:
        """The sorted images of a split. A list file may name some that do not exist."""
        return [image for image, _ in self.relocated_images(request)]

    def relocated_images(self, request: DatasetRequest) -> list[tuple[Path, Path]]:
        """Where each image is, and where the YAML has it. They differ under the `images` option."""
        given, places = paths.given_images(request), self.split_places(request.split)
        if not given or any(map(is_listing, places)):
            stated = list_images(self.split_sources(request.split), self.roots)
            if not given:
                return [(image, image) for image in stated]
            shared = paths.common_folder(stated)
            return [(given / image.relative_to(shared), image) for image in stated]
        likely = (p for p in places if (paths.swap_component(p, "images", "labels") or p).is_dir())
        folder = next(likely, given)
        return [(image, folder / image.relative_to(given)) for image in list_images([given])]

    def number(self, key: str, default: float) -> float:
        value = self.values.get(key)
        return default if value is None else self._parse_number(value, key)

    def numbers(self, key: str) -> list[float] | None:
        value = self.values.get(key)
        if value is None:
            return None
        if isinstance(value, str):  # such as "17, 3" or "(17, 3)"
            value = value.strip("()[]").replace(",", " ").split()
        if not isinstance(value, list):
            raise DatasetError(f"{self.file}: `{key}` is not a list of numbers.")
        return [self._parse_number(item, key) for item in value]

    def flag(self, key: str, default: bool = False) -> bool:
        value = str(self.values.get(key) or default).lower()
        if value not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise DatasetError(f"{self.file}: `{key}` is {value!r:.80}; expected true or false.")
        return value in ("true", "yes", "on", "1")

    def names(self) -> tuple[str, ...]:
        """By class id; numbers as text if there is only `nc`; empty if there is neither."""
        listed, count = self.values.get("names"), self.number("nc", -1)
        if count != -1 and not (0 <= count <= MAX_CLASSES and count == int(count)):
            raise DatasetError(f"{self.file}: `nc` is {count:g}; expected 1 to {MAX_CLASSES:,}.")
        if not listed:
            return tuple(str(index) for index in range(int(count)))
        names = self._listed_names(listed)
        if count not in (-1, len(names)):
            raise DatasetError(
                f"{self.file}: `nc` is {count:g}, but `names` holds {len(names)} "
                f"({abridged(names)}). Correct one of them."
            )
        return names

    def names_file(self) -> Path | None:
        """The file that `names` refers to, if it does not list them itself."""
        listed = self.values.get("names")
        is_file = isinstance(listed, str) and listed.lower().endswith((".txt", ".names"))
        return self.locate(listed, "names") if is_file else None

    def _listed_names(self, listed: Any) -> tuple[str, ...]:
        if file := self.names_file():
            return read_names(file)
        if isinstance(listed, str):
            raise DatasetError(
                f"{self.file}: `names` is the text {listed!r:.80}; expected a list such as "
                "[cat, dog], or lines such as `0: cat` with a space after the colon."
            )
        if isinstance(listed, list) and all(isinstance(item, dict) for item in listed):
            listed = [pair for item in listed for pair in item.items()]  # - 0: cat
            listed = self._in_id_order(listed)
        elif isinstance(listed, dict):
            listed = self._in_id_order(list(listed.items()))
        for index, name in enumerate(listed):
            if not isinstance(name, str | None):
                raise DatasetError(f"{self.file}: class {index} is {name!r:.80}; expected a name.")
        return tuple("null" if name is None else tidy_name(name) for name in listed)

    def _in_id_order(self, pairs: list[tuple[Any, Any]]) -> list[Any]:
        by_id = {self._parse_number(key, "names"): name for key, name in pairs}
        absent = [index for index in range(len(pairs)) if index not in by_id]
        if absent:
            raise DatasetError(
                f"{self.file}: the {len(pairs)} ids in `names` must run from 0 to "
                f"{len(pairs) - 1}, but these are missing: {abridged(absent)}."
            )
        return [by_id[index] for index in range(len(pairs))]

    def _parse_number(self, value: Any, key: str) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = float("nan")
        if number - number != 0:
            raise DatasetError(f"{self.file}: `{key}` holds {value!r:.80}; expected a number.")
        return number


def read_config(file: Path) -> DatasetConfig:
    document = read_yaml(file, DatasetError, scalars_as_text=True)
    if not isinstance(document, dict):
        raise DatasetError(
            f"{file} is not a dataset YAML: expected keys such as `val` and `names`."
        )
    values = {str(key).strip().lower(): value for key, value in document.items()}
    if len(values) < len(document):
        raise DatasetError(f"{file} gives a key twice, in different letter case. Keep one.")
    folder, stated = file.parent, values.get("path")
    if not stated:
        return DatasetConfig(file, values, (folder,))
    if not isinstance(stated, str):
        raise DatasetError(f"{file}: `path` is {stated!r:.80}; expected a folder.")
    root = paths.user_path(stated)
    roots = [paths.absolute(base / root) for base in (folder, Path(), paths.datasets_folder())]
    # A YAML that lies in its dataset often names that folder, or where it was on another machine.
    if folder.name == root.name and not root.is_absolute():
        roots.insert(1, folder)
    elif not any(map(os.path.isdir, roots)):
        roots.append(folder)
    return DatasetConfig(file, values, tuple(dict.fromkeys(roots)))


def find_config(source: Path) -> DatasetConfig | None:
    """The YAML that `source` is, or the dataset YAML that the folder `source` holds."""
    if not source.is_dir():
        return read_config(source) if source.suffix.lower() in paths.YAML_SUFFIXES else None
    stems = ("data", "dataset", source.name)
    file = paths.child(source, *(stem + end for stem in stems for end in paths.YAML_SUFFIXES))
    if file:
        return read_config(file)
    files = [f for f in paths.children(source) if f.suffix.lower() in paths.YAML_SUFFIXES]
    configs = [read_config(f) for f in files if "names" in read_text(f, DatasetError)]
    configs = [config for config in configs if config.splits()]
    if len(configs) > 1:
        listing = abridged(config.file.name for config in configs)
        raise DatasetError(f"{source} holds several dataset YAMLs ({listing}). Pass one of them.")
    return configs[0] if configs else None


def _split_value(values: Mapping[str, Any], split: str) -> Any:
    return next(filter(None, map(values.get, paths.split_spellings(split))), None)
