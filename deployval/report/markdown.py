"""A verdict for a pull request or a CI job's summary. Users' text stays text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from deployval.core.errors import RunError
from deployval.report.page import Block, Command, Line, Page, Table

# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_FORMS = {"heading": "#### {}", "note": "> {}", "pass": "**PASS** {}", "fail": "**FAIL** {}"}


def to_markdown(page: Page) -> str:
    blocks = [
        f"### {escaped(page.title)}",
        *(_block(block) for block in (*page.verdicts, *page.details)),
        *(_command(command) for command in page.commands),
    ]
    return "\n\n".join(blocks) + "\n"


def publish(page: Page, *files: str | os.PathLike[str] | None) -> None:
    """Write the files, and add to the summary of the GitHub Actions step if this is one."""
    text, step_summary = to_markdown(page), os.environ.get("GITHUB_STEP_SUMMARY")
    for file in files:
        if file is not None and os.fspath(file) != step_summary:
            write_text(file, text)
    if step_summary:
        write_text(step_summary, text + "\n", mode="a")


def write_text(file: str | os.PathLike[str], text: str, mode: str = "w") -> None:
    path = Path(file).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", errors="replace") as stream:
            stream.write(text)
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror}.") from error


def escaped(text: str) -> str:
    plain = _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    return plain.replace("@", "@\N{ZERO WIDTH SPACE}")  # or it would notify someone


def _block(block: Block) -> str:
    if isinstance(block, Line):
        return _FORMS.get(block.kind, "{}").format(escaped(block.text))
    if block.folded:
        return f"<details><summary>{block.folded}</summary>\n\n{_table(block)}\n\n</details>"
    return _table(block)


def _table(table: Table) -> str:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rules = (":--" if n < table.text_columns else "--:" for n in range(len(table.columns)))
    head, *body = (row(map(escaped, cells)) for cells in (table.columns, *table.rows))
    return "\n".join([head, row(rules), *body])


def _command(command: Command) -> str:
    # Indented, so that no text can close the block.
    return f"{command.purpose}:\n\n" + "\n".join(f"    {s}" for s in command.line.splitlines())
