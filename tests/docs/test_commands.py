"""Commands that no test can run, in prose or for a GPU, are at least ones that we would accept."""

import argparse
import functools
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import sys

import pytest

from deployval.cli import COMMANDS, main
from deployval.cli.parsing import Outcome
from deployval.core.option_parsing import parse_options
from tests.docs.pages import BLOCKS, GPU, PAGES, ROOT, prose

SPANS = {
    " ".join(span.split())
    for page in PAGES
    for span in re.findall(r"`([^`]+)`", prose(page.read_text("utf-8")))
}
FOR_A_GPU = [command for block in BLOCKS if block.needs == GPU for command in block.commands]


def each_starting_with(start):
    found = sorted(text for text in {*SPANS, *FOR_A_GPU} if text.startswith(start))
    return pytest.mark.parametrize("text", found)


@pytest.mark.parametrize("command", FOR_A_GPU)
def test_a_command_that_is_marked_for_a_gpu_asks_for_one(command):
    assert re.match(r"deployval .*(tensorrt|cuda:|\.engine)", command)


@each_starting_with("deployval ")
def test_the_command_line_takes_it(text, monkeypatch):
    _, name, *arguments = shlex.split(text, comments=True)
    assert name in COMMANDS
    module = importlib.import_module(f"deployval.cli.{name}")
    command = getattr(module, name)

    @functools.wraps(command)
    def only_check_options(*_, **given):
        own = inspect.signature(command).parameters
        parse_options({key: value for key, value in given.items() if key not in own})
        return Outcome({})

    monkeypatch.setattr(module, name, only_check_options)
    assert main([name, *(arguments or ["--help"])]) == 0


@each_starting_with("python ")
def test_the_tool_takes_it(text, monkeypatch):
    tool, *arguments = shlex.split(text.replace(" -m ", " ", 1))[1:]
    parse = argparse.ArgumentParser.parse_args

    def only_parse(parser):
        parse(parser, arguments)
        sys.exit("parsed")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", only_parse)
    with pytest.raises(SystemExit, match="parsed"):
        runpy.run_module(tool.removesuffix(".py").replace("/", "."), run_name="__main__")


@each_starting_with("make ")
def test_the_makefile_has_the_target(text):
    assert f"\n{text.removeprefix('make ')}:" in (ROOT / "Makefile").read_text()


@each_starting_with("pip install ")
def test_the_project_has_the_extras(text):
    extras = re.fullmatch(r'pip install "\.\[(.*)\]"', text)[1].split(",")
    project = (ROOT / "pyproject.toml").read_text()

    assert [extra for extra in extras if f"\n{extra} = [" not in project] == []


@each_starting_with("pytest ")
def test_the_tests_exist(text):
    assert list((ROOT / text.split()[-1]).glob("test_*.py"))


@each_starting_with(("deployval.", "deployval_engines."))
def test_the_python_name_exists(text):
    assert pkgutil.resolve_name(text.partition("(")[0])
