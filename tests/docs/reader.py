"""Do what a block says, in the working folder, as a reader would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from deployval.cli import main


def follow(block, names):
    """`names` holds what the page's earlier Python blocks defined."""
    if block.file:
        save(block)
    elif block.is_code:
        exec(compile(block.text, str(block.page), "exec"), names)
        for test in re.findall(r"^def (test_\w+)", block.text, re.MULTILINE):
            names[test]()
    for command in block.commands:
        stated = re.search(r"# exits (\d)", command)
        assert _status_of(command) == (int(stated[1]) if stated else 0), command


def save(block):
    block.file.parent.mkdir(parents=True, exist_ok=True)
    block.file.write_text(block.text, "utf-8")


def in_shell(script, programs, **variables):
    """The exit status, with the folder `programs` first on the PATH."""
    variables["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["bash", "-c", script], env=os.environ | variables).returncode


def _status_of(command):
    if command.startswith("deployval ") and not re.search(r"[|>&*$]", command):
        return main(shlex.split(command, comments=True)[1:])
    assert "pip " not in command, "a block that installs must be marked as needing a clone"
    return in_shell(command, Path(sys.executable).parent)
