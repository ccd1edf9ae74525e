"""The generated files follow the table of options, and a new option needs nothing but its row."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuco.client.option import FLAG, TEXT, Option
from tools.generate_options import ROOT, generated_files, problem_of

LAST_ROW = '        Option("--no-directives"'
NEW_ROWS = """\
        Option("--warm-up", DURATION, "leave it alone for this long", "Request.warm_up_s", EVERYWHERE),
        Option("--ticket", TEXT, "its ticket in your tracker", "Command.ticket", BATCH, is_private=True),
"""


def test_the_generated_files_are_current():
    stale = [str(path) for path, text in generated_files().items() if path.read_text() != text]
    assert stale == [], "run `make generate`"


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (Option("--x", TEXT, "", "Job.x", ("submit",)), "must be stored in Request"),
        (Option("--x", TEXT, "", "Request.x", ("submit",), is_private=True), "Store it in Command"),
        (Option("--x", FLAG, "", "Command.x", ("submit",), is_private=True), "a value that can be missing"),
        (Option("--x", TEXT, "", "Command.x", ("submit", "edit")), "cannot be edited"),
        (Option("--x", TEXT, "", "Request.x", ("submit",), editable_while_running=True), "add `edit`"),
    ],
)
def test_a_row_that_promises_what_would_not_happen_is_refused(row, complaint):
    assert complaint in problem_of(row)


def test_a_new_row_works_in_every_front_end(tmp_path):
    copy = tmp_path / "copy"
    for folder in ("gpuco", "profiles", "tools", "docs/reference"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "pyproject.toml", copy)
    table = copy / "gpuco/client/option_table.py"
    table.write_text(table.read_text().replace(LAST_ROW, NEW_ROWS + LAST_ROW))

    environment = os.environ | {"PYTHONPATH": f"{copy}:{ROOT}"}
    subprocess.run([sys.executable, copy / "tools/generate_options.py"], env=environment, check=True)
    assert "`--warm-up DURATION`" in (copy / "docs/reference/options.md").read_text()
    assert (copy / "gpuco/client/option_types.pyi").read_text().count("warm_up: float | str") == 3
    subprocess.run([sys.executable, Path(__file__).with_name("use_new_rows.py"), copy], env=environment, check=True)
