"""The README and docs/, as blocks and commands.

A `<!-- needs: X -->` line before a block says why the core suite cannot run it. A block that opens
with `# file: NAME` is saved under that name. A command that should fail ends in `# exits N`.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

GPU, CLONE = "GPU", "a clone"
IN_FULL_SUITE = {"torch", "ray", "network"}

_BLOCK = re.compile(
    r"(?:<!-- needs: ([^>]*?) -->\s*)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)


@dataclass(frozen=True)
class Block:
    page: Path
    heading: str
    needs: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page.stem}: {self.heading}"

    @property
    def file(self):
        named = re.match(r"# file: (\S+)", self.text)
        return named and Path(named[1])

    @property
    def is_code(self):
        return self.language == "python" and not self.file

    @property
    def commands(self):
        """Those of a terminal, or of a GitHub workflow's steps."""
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text.replace("\\\n", " "), re.MULTILINE)
        jobs = yaml.safe_load(self.text).get("jobs", {}) if self.language == "yaml" else {}
        return [step["run"] for job in jobs.values() for step in job["steps"] if "run" in step]


def blocks_of(page):
    text = page.read_text("utf-8")
    return [
        Block(page, headings(text[: found.start()])[-1], *found.groups(""))
        for found in _BLOCK.finditer(text)
    ]


def prose(text):
    return _BLOCK.sub("", text)


def headings(text):
    return re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)


def pages_that_need(needs):
    return [page for page in PAGES if any(block.needs in needs for block in blocks_of(page))]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
