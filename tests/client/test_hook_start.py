"""How a Python starts under the hook. What it prints is compared with a run by hand before the edit."""

import re
import shutil

import pytest

from gpuco.client.snapshot.hook.packs import pack_path
from gpuco.client.snapshot.hook.view import View

FACTS = """\
import sys
print(__file__, __name__, __spec__, __package__, __doc__, type(__loader__).__name__, __loader__ and vars(__loader__))
print(sorted(globals()), sys.argv, sys.path, sys._getframe().f_back, len(sys.path_hooks), "runpy" in sys.modules)
print(getattr(sys.modules.get("sitecustomize"), "__file__", None), sys.dont_write_bytecode)
def typed(x: int): pass
print(typed.__annotations__)
"""
ENDINGS = {
    "error": "import helper\nprint('before')\nhelper.fail()\n",
    "syntax": "print('never')\nx = (1 +* 2)\n",
    "status": "import atexit, sys\natexit.register(print, 'at exit')\nsys.exit(3)\n",
    "message": "raise SystemExit('no good')\n",
    "interrupt": "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)\n",
    "stop": "next(iter(()))\n",
    "warning": "import warnings\nwarnings.warn('careful')\nwarnings.warn('from above', stacklevel=2)\n",
}


def without_addresses(outcome):
    return outcome[0], re.sub(r"0x[0-9a-f]+", "", outcome[1])


def test_a_script_starts_as_by_hand(project):
    project.write({"training/train.py": f"#!{project.python}\n{FACTS}"})
    (project.root / "training/train.py").chmod(0o755)
    (project.root / "link.py").symlink_to("training/train.py")
    ways = [
        (("training/train.py", "--lr", "1"), {}),
        (("-B", "./training/../link.py"), {}),
        ((str(project.root / "training/train.py"),), {"PYTHONSAFEPATH": "1", "PYTHONPATH": "/nowhere"}),
        (("-i", "training/train.py"), {"typed": "print(typed.__name__)\n"}),
        (("-m", "training.train", "x"), {}),
        ((), {"program": "./training/train.py"}),
        (("-c", "import runpy; runpy.run_path('training/train.py')"), {}),
    ]
    expected = [without_addresses(project.by_hand().outcome(*words, **options)) for words, options in ways]
    assert [status for status, _ in expected] == [0] * len(ways)
    job = project.submit(paths=["training/train.py"])
    project.write({"training/train.py": f"#!{project.python}\nprint('edited')"})
    assert [without_addresses(job.outcome(*words, **options)) for words, options in ways] == expected
    project.write({"training": None})
    assert [without_addresses(job.outcome(*words, **options)) for words, options in ways[:1] + ways[2:5]] == (
        expected[:1] + expected[2:5]
    )


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_ends_as_by_hand(project, ending):
    job = project.submit({"train.py": ENDINGS[ending], "helper.py": "def fail():\n    return 1 / 0\n"})
    expected = project.by_hand().outcome("train.py")
    project.write({"train.py": "pass\n" * 5, "helper.py": "pass\n" * 5})
    assert job.outcome("train.py") == expected


def test_a_syntax_error_in_a_module_quotes_the_submitted_line(project):
    job = project.submit({"model.py": ENDINGS["syntax"]})
    expected = project.by_hand().outcome("-c", "import model")[1].splitlines()[-4:]
    project.write({"model.py": "pass\n" * 5})
    assert job.outcome("-c", "import model")[1].splitlines()[-4:] == expected


def test_an_edit_while_python_starts_is_too_late(project, tmp_path):
    edit = f"import io; io.FileIO({str(project.root / 'train.py')!r}, 'w').write(b'print(2)')"
    (tmp_path / "sitecustomize.py").write_text(edit)
    assert project.submit({"train.py": "print(1)"}).run("train.py", PYTHONPATH=str(tmp_path)) == "1"
    assert (project.root / "train.py").read_text() == "print(2)"


def test_the_debugger_runs_and_shows_the_submitted_script(project):
    job = project.submit({"train.py": "print('old' * 2)\n"})
    project.write({"train.py": "print('new' * 2)\n"})
    output = job.run("-m", "pdb", "train.py", typed="continue\nquit\n")
    assert "-> print('old' * 2)" in output
    assert "oldold" in output


def test_the_users_sitecustomize_runs_once_and_stays(project):
    job = project.submit({"site/sitecustomize.py": "print('mine'); VALUE = 1"})
    project.write({"site/sitecustomize.py": "VALUE = 2"})
    code = "import sitecustomize; print(sitecustomize.VALUE)"
    assert job.run("-c", code, PYTHONPATH="site").split() == ["mine", "1"]


def test_it_loads_nothing_that_a_users_module_could_be_named_after(project):
    code = "import sys; print(*sys.modules)"
    added = set(project.submit({"a.py": ""}).run("-c", code).split()) - set(project.by_hand().run("-c", code).split())
    public = {name for name in added if not name.startswith("_")}
    assert public <= {"atexit", "errno", "fcntl", "io", "zlib"}


def test_children_keep_the_hook_whatever_their_environment(project):
    parent = """
import multiprocessing, os, subprocess, sys
command = [sys.executable, "child.py"]
if __name__ == "__main__":
    subprocess.run(command, env={})
    subprocess.run(command, env=dict(os.environ, PYTHONPATH="lib"), close_fds=False)
    assert subprocess.run(["env"], env={"A": "b=c"}, capture_output=True).stdout == b"A=b=c\\n"
    os.environ["PYTHONPATH"] = "lib"
    os.system(" ".join(command))
    worker = multiprocessing.get_context("spawn").Process(target=print, args=["worker"])
    worker.start(), worker.join()
    os.execve(sys.executable, command, {})
else:
    import child
"""
    job = project.submit({"parent.py": parent, "child.py": "print('old')"})
    project.write({"parent.py": "print('new')", "child.py": "print('new')"})
    assert job.run("parent.py").split() == ["old"] * 4 + ["worker", "old"]


def test_gpucos_own_command_and_a_process_that_outlives_its_job_see_the_real_files(project):
    show = "print(open('a.yaml').read())"
    job = project.submit({"a.yaml": "old", "bin/gpuco": show})
    project.write({"a.yaml": "new"})
    assert (job.run("-c", show), job.run("bin/gpuco")) == ("old", "new")
    shutil.rmtree(job.folder)
    assert job.run("-c", show) == "new"


def test_a_damaged_pack_fails_the_job(project):
    job = project.submit({"train.py": "print('ran')", "model.py": "x = 1\n" * 500})
    pack = pack_path(str(project.store), job.folder.name)
    entry = View(str(job.folder)).snapshot.entry(str(project.root / "model.py"))
    with open(pack, "r+b") as file:
        file.seek(entry.offset)
        file.write(b"damage")
    status, output = job.outcome("-c", "try: import model\nexcept (OSError, ImportError): pass")
    assert status == 1
    assert "cannot read" in output
    with open(pack, "wb"):
        status, output = job.outcome("train.py")
    assert (status, output.count("\n")) == (1, 1)
    assert "is damaged. `gpuco retry`" in output
