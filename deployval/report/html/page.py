"""Parts to one HTML file that needs nothing beside it."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from deployval.core.errors import RunError
from deployval.core.files import read_limited
from deployval.core.version import __version__
from deployval.report.html.blocks import Part
from deployval.report.html.galleries import PICTURES
from deployval.runs.chunks import atomic_file

MAX_BYTES = 4_900_000
_SIGNATURE = b"<footer>Written by deployval"
# The most pictures in a gallery and rows in a table, tried in turn until the page fits.
_ALLOWANCES = ((PICTURES, 2000), (3, 1000), (1, 300), (0, 100), (0, 20))


def write_page(parts: Sequence[Part], folder: Path) -> Path:
    path = folder / "report.html"
    if path.is_file() and _SIGNATURE not in read_limited(path, RunError, MAX_BYTES):
        raise RunError(f"{path} was not written by deployval. Move it, or choose another save_dir.")
    with atomic_file(path) as file:
        file.write(_render(parts))
    return path


def _render(parts: Sequence[Part]) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (files(__package__) / "templates" / "sort.js").read_text(encoding="utf-8")
    for most_pictures, most_rows in _ALLOWANCES:
        page = environment.get_template("page.html").render(
            parts=parts,
            most_pictures=most_pictures,
            most_rows=most_rows,
            next_number=itertools.count().__next__,
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            version=__version__,
        )
        content = page.encode(errors="replace")  # a file's name need not be valid Unicode
        if len(content) <= MAX_BYTES:
            return content
    raise RunError("These results do not fit in a report of 5 MB. Report on fewer at a time.")
