"""A report left by an earlier job must not speak for one that gives no verdict."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deployval.core.errors import DeployvalError
from deployval.report.junit import write_junit_error
from deployval.report.markdown import publish, write_markdown
from deployval.report.page import Line, Page
from deployval.report.text_files import File, has_content

_STOPPED = "The command was stopped before it gave a verdict."


@contextmanager
def refusals_reported(
    title: str, markdown: File | None, junit: File | None = None
) -> Iterator[None]:
    """Earlier reports are voided first, since a process that is killed can write nothing."""

    def page(cause: str) -> Page:
        return Page(title, [Line(cause, "fail")])

    try:
        if junit is not None and has_content(junit):
            write_junit_error(junit, _STOPPED)
        if markdown is not None and has_content(markdown):
            write_markdown(markdown, page(_STOPPED))
        yield
    except (Exception, KeyboardInterrupt) as error:
        cause = str(error) or type(error).__name__
        with suppress(DeployvalError):
            if junit is not None:
                write_junit_error(junit, cause)
        with suppress(DeployvalError):
            publish(page(cause), markdown)
        raise
