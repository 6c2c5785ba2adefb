"""A gate's checks as JUnit XML, one test case each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from deployval.parity.checks import in_words
from deployval.parity.results import GateResult
from deployval.report.text_files import File, write_text

# XML cannot hold these, even escaped.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_OPENING = re.compile(r"\s*(<\?xml[^>]*>\s*)?<testsuite")


def write_junit(path: File, result: GateResult) -> None:
    cases = []
    for check in result.checks:
        name = check.key if check.bound == "is" else f"{check.key} {check.bound}"
        repeats = sum((c.key, c.bound) == (check.key, check.bound) for c in result.checks) > 1
        name += f" {check.limit}" if repeats else ""
        case = Element("testcase", classname=f"deployval.{result.run.model}", name=name)
        words = in_words(check)
        if check.passed:
            SubElement(case, "system-out").text = words
        else:
            SubElement(case, "failure", message=words).text = f"{words}\n{result.diagnose or ''}"
        cases.append(case)
    _write(path, cases)


def write_junit_error(path: File, message: str) -> None:
    case = Element("testcase", classname="deployval", name="gate")
    SubElement(case, "error", message=message).text = message
    _write(path, [case])


def _write(path: File, cases: Sequence[Element]) -> None:
    counts = {
        "tests": str(len(cases)),
        "failures": str(sum(case.find("failure") is not None for case in cases)),
        "errors": str(sum(case.find("error") is not None for case in cases)),
    }
    root = Element("testsuites", counts)
    SubElement(root, "testsuite", counts, name="deployval gate").extend(cases)
    indent(root)
    text = _FORBIDDEN.sub("\N{REPLACEMENT CHARACTER}", tostring(root, encoding="unicode"))
    write_text(path, f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n', replacing=_OPENING)
