"""A job reads what it has written, also where no hook saw the write, and erases nothing that it has not seen."""

import os
import shutil

import pytest

from gpuco.supervisor.serving.served_code import NotServedError, restore_directory

READ = "import sys; print(*(open(name).read().strip() for name in sys.argv[1:]))"
UPDATE = """
import json, os, sys
table = json.load(open("runs.json")) | {sys.argv[1]: 1}
with open("runs.json" + sys.argv[2], "w") as file:
    json.dump(table, file)
os.replace(file.name, "runs.json")
"""


@pytest.mark.parametrize(
    "typed",
    [
        "sh -c 'make -s && exec python read.py vocab.txt'",
        "sh -c 'python read.py; cp -r new/. .; python read.py vocab.txt'",
        "python -c \"import os; os.system('make -s && python read.py vocab.txt')\"",
        "python -c \"import subprocess; subprocess.run(['make', '-s']); print(open('vocab.txt').read())\"",
    ],
)
def test_a_file_that_its_other_programs_make_is_read_as_it_is_now(project, typed):
    project.write({"read.py": READ, "vocab.txt": "old", "new/vocab.txt": "made", "Makefile": "all:\n\tcp new/* ."})
    (status, output, _), changed = project.run(project.submit(typed))
    assert (status, output.strip(), changed) == (0, "made", ("vocab.txt",))


def test_a_module_that_they_make_is_there(project):
    project.write({"a.py": "import made", "Makefile": "all:\n\techo 'print(5)' > made.py"})
    assert project.run(project.submit("sh -c 'make -s && exec python a.py'"))[0] == (0, "5\n", "")


def test_an_edit_beside_them_to_code_or_a_config_or_one_beside_python_is_not_their_work(project):
    configs = dict.fromkeys(("a.yaml", "params.json", "exp.json", "prompt.txt"), "old")
    # A file's clock is coarse, so the edit keeps clear of both ends of its Python.
    edit = "import io, time; time.sleep(0.05); io.FileIO('list.txt', 'w').write(b'new'); time.sleep(0.05)"
    recipe = f"all:\n\techo new | tee {' '.join(configs)} read.py > /dev/null"
    project.write(configs | {"list.txt": "old", "read.py": READ, "edit.py": edit, "Makefile": recipe})
    line = f"make -s; python edit.py; python read.py {' '.join(configs)} list.txt"
    assert project.run(project.submit(["sh", "-c", line])) == ((0, "old old old old old\n", ""), ())


@pytest.mark.parametrize(("module", "read"), [("polars", "new"), ("other", "old")])
def test_a_table_that_a_compiled_library_may_have_written_is_read_as_it_is_now(project, module, read):
    code = f"import io, {module}; io.FileIO('a.csv', 'w').write(b'new'); print(open('a.csv').read())"
    project.write({"a.csv": "old", f"{module}.py": "", "a.py": code})
    assert project.run(project.submit("python a.py"))[0] == (0, f"{read}\n", "")


@pytest.mark.parametrize("draft", ["", ".tmp"])
def test_an_update_saves_the_version_that_it_did_not_see_and_later_jobs_see_theirs(project, draft):
    project.write({"a.py": UPDATE, "runs.json": "{}"})
    project.environment["GPUCO_JOB_ID"] = "7"
    first = project.submit(["python", "a.py", "first", draft])
    project.by_hand(["python", "a.py", "hand", draft])
    code = project.prepare(first)
    project.by_hand(first["argv"], first["environment"])
    assert code.facts_so_far() == {"saved_copies": ("runs.json.before-job-7",)}
    code.clean_up()
    assert (project.root / "runs.json.before-job-7").read_text() == '{"hand": 1}'
    second = project.submit(["python", "a.py", "second", draft])
    project.by_hand(["python", "a.py", "again", draft])
    project.run(second)
    assert (project.root / "runs.json").read_text() == '{"first": 1, "again": 1, "second": 1}'
    assert len(list(project.root.glob("runs.json*"))) == 2


@pytest.mark.parametrize("copy", ["cp -r src ../copy", "tar cf ../copy.tar src"])
def test_a_copied_folder_names_its_changed_code_and_holds_a_job_that_may_run_it(project, copy):
    project.write({"src/a.py": "print('old')", "src/b.py": "#", "other.py": "#"})
    record, *staged = (
        project.submit(["sh", "-c", f"{copy}; {rest}"])
        for rest in ("python src/a.py", "cd ../copy; python a.py", "python ../elsewhere/a.py")
    )
    project.write({"src/a.py": "print('new')", "other.py": "# new"})
    for spec in staged:
        with pytest.raises(NotServedError, match=r"^src/a\.py$"):
            project.prepare(spec)
    assert project.run(record) == ((0, "old\n", ""), ("src/a.py",))


def test_a_folder_of_code_that_has_been_removed_is_made_again_for_the_job(project):
    project.write({"exp/a.py": "print('old')", "b.py": "import os; os.chdir('exp'); exec(open('a.py').read())"})
    specs = [project.submit(typed) for typed in ("sh -c 'cd exp && python a.py'", "python b.py")]
    for spec in specs:
        shutil.rmtree("exp")
        assert project.run(spec)[0] == (0, "old\n", "")
    shutil.rmtree("exp")
    for name in ("exp", "unknown"):
        restore_directory(specs[0] | {"directory": str(project.root / name)})
    assert sorted(os.listdir()) == ["b.py", "exp"]


def test_a_changed_module_of_a_repository_that_is_not_kept_is_named(project):
    (library := project.root.parent / "library").mkdir()
    (library / ".git").mkdir()
    project.write({"a.py": "import sys; sys.path.insert(0, '../library'); import layers"})
    spec = project.submit("python a.py")
    spec["code"]["taken_at"] -= 1
    (library / "layers.py").write_text("")
    assert project.run(spec)[1] == ("../library/layers.py",)
