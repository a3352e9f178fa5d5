"""Runs the examples of a page of the manual, in order, in a folder that holds a copy of examples/.

A `python` block is executed, or saved if its first line is a comment that names a file, such as `# my_rules.py`.
Each line of an `sh` block is a `grappler` command that must succeed. A `text` block is what the block before it prints.
"""

import io
import re
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from support.cli import run_cli

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_page(page, folder):
    """Returns the names that its Python defined."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    text, names, printed = (ROOT / page).read_text(), {"__name__": "manual"}, ""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for block in _BLOCK.finditer(text):
            (language, code), n_lines_before = block.groups(), text.count("\n", 0, block.start(2))
            if language == "text":
                assert printed == code, f"{page}, line {n_lines_before}: it prints\n{printed}"
            elif language == "sh":
                printed = "".join(map(_run_command, code.splitlines()))
            elif language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
                Path(file[1]).write_text(code)
            elif language == "python":
                with redirect_stdout(io.StringIO()) as output:
                    exec(compile("\n" * n_lines_before + code, ROOT / page, "exec"), names)
                printed = output.getvalue()
    return names


def _run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "grappler", line
    finished = run_cli(*arguments)
    assert finished.status == 0, f"{line}\n{finished.stderr}"
    return finished.stdout
