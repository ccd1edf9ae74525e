import os
import time
from pathlib import Path

from gpuco.client.snapshot.hook.files import SETTLED_AFTER_S
from gpuco.client.snapshot.hook.view import View

ABSENT = """
def is_absent(name):
    try:
        __import__(name)
    except ModuleNotFoundError:
        return True
"""
# It looks for its package as setuptools' finder does.
EDITABLE = """
import importlib.util, pathlib, sys
class Finder:
    def find_spec(name, path=None, target=None):
        place = pathlib.Path("elsewhere", name).absolute()
        for candidate in (place / "__init__.py", place.with_suffix(".py")):
            if candidate.exists():
                return importlib.util.spec_from_file_location(name, candidate)
sys.meta_path.append(Finder)
"""


def test_edited_deleted_and_renamed_modules_import_as_they_were(project):
    names = ["edited", "deleted", "grown", "shrunk/__init__", "gone/__init__", "gone/sub/part", "elsewhere/far"]
    names += ["elsewhere/lost/__init__"]
    job = project.submit({f"{name}.py": f"print({name!r}, __file__.endswith('project/{name}.py'))" for name in names})
    new = dict.fromkeys(("edited.py", "grown/__init__.py", "shrunk.py", "elsewhere/far/__init__.py"), "print('new')")
    project.write(new | dict.fromkeys(("deleted.py", "grown.py", "shrunk", "elsewhere/far.py", "elsewhere/lost")))
    (project.root / "gone").rename(project.root / "moved")
    output = job.run("-c", f"{EDITABLE}\nimport edited, deleted, grown, shrunk, gone.sub.part, far, lost")
    assert output.splitlines() == [f"{name} True" for name in names]
    assert job.read_live() == []


def test_a_module_that_the_user_adds_is_absent(project):
    files = {"plugins/__init__.py": "", "plugins/old.py": "", "main.py": ""}
    job, partial = project.submit(files), project.submit(is_whole=False)
    project.write({"json.py": "1/0", "plugins/new.py": "", "plugins/pack/__init__.py": "", "secrets.py": "KEY = 1"})
    code = """
import json, os, pkgutil, plugins, secrets
assert is_absent("plugins.new") and is_absent("plugins.pack.x") and secrets.KEY
print(*sorted(os.listdir("plugins")), *sorted(e.name for e in os.scandir("plugins")))
print(*(module.name for module in pkgutil.iter_modules(plugins.__path__)))
"""
    assert job.run("-Bc", ABSENT + code).splitlines() == ["__init__.py old.py __init__.py old.py", "old"]
    assert job.read_live() == ["secrets.py"]
    partial.run("-c", "import plugins.new")
    assert partial.read_live() == ["plugins/new.py"]


def test_so_is_a_later_folder_of_modules_unless_it_is_one_that_is_never_kept(project):
    job = project.submit({"main.py": "", "models/old/a.py": ""})
    others = ["env/lib/c.py", "outputs/d.py", "run42/e.py", "weights/f.py"]
    project.write(dict.fromkeys(["new/deep/b.py", "env/pyvenv.cfg", "weights/f.pt", *others], ""))
    (project.root / "models/old").rename(project.root / "moved")
    code = "assert is_absent('new.deep.b') and is_absent('moved.a')\n"
    code += "import glob; print(*glob.glob('**/*.py', recursive=True))"
    assert sorted(job.run("-c", ABSENT + code).split()) == sorted(["main.py", "models/old/a.py", *others])


def test_the_neighbours_of_a_single_named_file_are_left_alone(project):
    job = project.submit({"named.py": "print('old')"}, [project.root / "named.py"], Path("/"))
    project.write({"named.py": None, "neighbour.py": "print('new')"})
    code = "import named, neighbour, os; print(os.path.exists('\\0.py'))"
    assert job.run("-c", code).split() == ["old", "new", "False"]
    assert job.read_live() == []


def test_a_module_that_the_job_makes_is_there(project):
    job = project.submit({"main.py": "", "template.txt": "print('made')"})
    code = """
import importlib, os, shutil, subprocess
shutil.copy("template.txt", "by_python.py")
subprocess.run(["cp", "template.txt", "by_program.py"])
importlib.invalidate_caches()
import by_python, by_program
"""
    assert job.run("-c", code).split() == ["made", "made"]
    shell = f"cp template.txt by_shell.py; {project.python} -c 'import by_shell'; true"
    View(str(job.folder)).begin_gap()  # as the supervisor does for such a command
    assert job.run("-c", shell, program="sh") == "made"
    assert job.read_live() == ["by_program.py", "by_python.py", "by_shell.py"]


def test_bytecode_never_mixes_the_submitted_code_with_an_edit(project):
    def edit_unnoticeably(name, text):
        before = (project.root / name).stat()
        project.write({name: text})
        os.utime(project.root / name, ns=(before.st_atime_ns, before.st_mtime_ns))

    project.write({"early.py": "print(1)", "late.py": "print(1)", "same.py": "print(1)"})
    project.by_hand().run("-c", "import early")
    edit_unnoticeably("early.py", "print(2)")
    job = project.submit(paths=["early.py", "late.py", "same.py"])
    edit_unnoticeably("late.py", "print(3)")
    assert job.run("-c", "import early, late, same").split() == ["2", "1", "1"]
    while time.time() < (project.root / "late.py").stat().st_ctime + SETTLED_AFTER_S:
        time.sleep(0.1)
    assert job.run("-c", "import early, late, same").split() == ["2", "1", "1"]
    assert sorted(path.name.split(".")[0] for path in project.root.glob("__pycache__/*")) == ["early", "same"]
    assert project.by_hand().run("-c", "import early, late, same").split() == ["2", "3", "1"]


def test_a_changed_module_can_be_compiled_and_no_later_run_gets_that_bytecode(project):
    job = project.submit({"model.py": "print(1)"})
    project.write({"model.py": "print(2)"})
    job.run("-m", "py_compile", "model.py")
    assert project.by_hand().run("-c", "import model") == "2"


def test_the_resources_of_a_package_are_the_submitted_ones(project):
    job = project.submit({"pack/__init__.py": "", "pack/a.yaml": "old"})
    project.write({"pack/a.yaml": "new"})
    assert job.run("-Wignore", "-c", "import importlib.resources as r; print(r.read_text('pack', 'a.yaml'))") == "old"


def test_the_modules_of_a_folder_that_the_job_moves_into_place_are_there(project):
    code = """
import os
os.makedirs("../download/net/layers")
for name in ("hubconf.py", "net/__init__.py", "net/layers/__init__.py"):
    open("../download/" + name, "w").close()
os.rename("../download", "vendor")
import vendor.hubconf, vendor.net.layers
print(vendor.net.layers.__file__)
"""
    assert project.submit({"main.py": ""}).run("-c", code).endswith("layers/__init__.py")


def test_a_folder_with_later_modules_can_be_removed(project):
    job = project.submit({"main.py": "", "made/a.py": ""})
    project.write({"backup/main.py": "", "made/b.py": ""})
    job.run("-c", "import shutil; shutil.rmtree('backup'), shutil.rmtree('made')")
    assert os.listdir(project.root) == ["main.py"]


def test_packages_that_are_installed_in_the_project_later_are_not_named(project):
    job = project.submit({"main.py": ""})
    project.write({".venv/lib/site-packages/numbers2.py": "print(1)"})
    assert job.run("-c", "import numbers2", PYTHONPATH=".venv/lib/site-packages") == "1"
    assert job.read_live() == []
