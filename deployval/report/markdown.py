"""A verdict for a pull request or a CI job's summary. Users' text stays text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from deployval.report.page import Block, Command, Line, Page, Table
from deployval.report.text_files import File, write_text

# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_FORMS = {"heading": "#### {}", "note": "> {}", "pass": "**PASS** {}", "fail": "**FAIL** {}"}
_VERDICT_OPENING = re.compile(r"### .*\n\n\*\*(PASS|FAIL)\*\* ")
_STEP_SUMMARY = "GITHUB_STEP_SUMMARY"


def to_markdown(page: Page) -> str:
    blocks = [
        f"### {escaped(page.title)}",
        *(_block(block) for block in (*page.verdicts, *page.details)),
        *(_command(command) for command in page.commands),
    ]
    return "\n\n".join(blocks) + "\n"


def publish(page: Page, *files: File | None) -> None:
    """Write the files, and add to the summary of the GitHub Actions step if this is one."""
    for file in files:
        if file is not None:
            write_markdown(file, page)
    if step_summary := os.environ.get(_STEP_SUMMARY):
        write_text(step_summary, to_markdown(page) + "\n", replacing=None)


def write_markdown(file: File, page: Page) -> None:
    """The step's summary is only ever added to, by `publish`."""
    if os.fspath(file) != os.environ.get(_STEP_SUMMARY):
        write_text(file, to_markdown(page), replacing=_VERDICT_OPENING)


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
