"""What a job's Python reads, lists and writes."""

import shutil
import time

from gpuco.client.snapshot.hook.view import View

READ = "import sys; print(*(open(name).read() for name in sys.argv[1:]))"


def test_every_way_of_reading_gives_the_submitted_content(project):
    job = project.submit({"conf/a.yaml": "old", "notes.txt": "old", "b.py": "old"})
    project.write({"conf/a.yaml": "the new", "notes.txt": "new", "b.py": "new"})
    (project.root / "linked").symlink_to("conf")
    (project.root / "alias.yaml").symlink_to("conf/a.yaml")
    code = """
import codecs, io, linecache, os, pathlib, shutil, subprocess, tokenize
open("../data.txt", "w").close(), open("../data.txt").close()  # from which it might learn to pass all ".txt" by
folder = os.open("conf", os.O_RDONLY)
names = ["conf/a.yaml", b"conf/a.yaml", pathlib.Path("linked/a.yaml"), "alias.yaml", os.getcwd() + "/conf/../notes.txt"]
for name in names:
    with open(name) as file:
        assert (file.read(), file.name, os.path.getsize(name)) == ("old", os.fspath(name), 3), name
assert pathlib.Path("notes.txt").read_text() == tokenize.open("b.py").read() == "old"
assert io.open_code(os.path.abspath("b.py")).read() == open(file="b.py", mode="rb", buffering=0).read() == b"old"
assert os.read(os.open("a.yaml", os.O_RDONLY, dir_fd=folder), 9) == b"old"
assert open("a.yaml", opener=lambda name, flags: os.open(name, flags, dir_fd=folder)).read() == "old"
assert subprocess.check_output("cat", stdin=open("notes.txt")) == b"old"
shutil.copy("notes.txt", "copy.txt"), shutil.copytree("conf", "../copied")
"""
    job.run("-c", code)
    assert (project.root / "copy.txt").read_text() == (project.root / "../copied/a.yaml").read_text() == "old"
    assert job.read_live() == []


def test_an_edit_after_opening_does_not_show(project):
    code = "import io; file = open('a.yaml'); io.FileIO('a.yaml', 'w').write(b'new'); print(file.read())"
    assert project.submit({"a.yaml": "old"}).run("-c", code) == "old"


def test_deleted_files_and_folders_are_still_there(project):
    job = project.submit({"conf/model/big.yaml": "big", "conf/main.yaml": "main", "run.sh": "", "out/.gitkeep": ""})
    code = """
import glob, os, pathlib, shutil, sys
print(sorted(glob.glob("**/*.yaml", recursive=True)), sorted(map(str, pathlib.Path("conf").rglob("*"))))
print(sorted(os.listdir(b"conf")), os.path.isdir("conf/model/"), os.access("run.sh", os.R_OK), os.access("run.sh", 1))
print(sorted((e.name, e.path, e.is_dir(), e.is_file() and e.stat().st_size) for e in os.scandir("conf")))
print(sorted((top, sorted(names)) for top, _, names in os.walk("conf")), os.path.exists("conf/other.yaml"))
print(os.path.realpath("conf/model/big.yaml"), pathlib.Path("conf/model/../main.yaml").resolve().read_text())
shutil.copytree("conf", sys.argv[1]), print(open(sys.argv[1] + "/model/big.yaml").read())
"""
    expected = project.by_hand().run("-c", code, "../first")
    project.write({"conf": None, "run.sh": None, "out": None})
    assert job.run("-c", code, "../second") == expected
    job.run("-c", "import os; assert not os.path.exists('out'); os.makedirs('conf/model/a'); open('conf/x.pt', 'w')")
    assert sorted(path.name for path in project.root.rglob("*")) == ["a", "conf", "model", "x.pt"]


def test_the_replaced_functions_behave_like_the_real_ones(project):
    code = """
import copy, inspect, io, os, pickle, shutil, sys, traceback
class Holder:
    opener, status = open, os.stat
print(Holder().opener("a.yaml").read(), Holder().status("a.yaml").st_size, open is io.open, os.stat, open.__name__)
print([pickle.loads(pickle.dumps(f)) is f for f in (open, os.listdir, os.remove, os.open)])
print(b"gpuco" in pickle.dumps(open), *inspect.signature(open).parameters, copy.deepcopy(open)('a.yaml').read())
print(os.stat in os.supports_fd, os.open in os.supports_dir_fd, shutil.rmtree.avoids_symlink_attacks)
calls = [(open, "none.py"), (open, "no/none.py", "w"), (open, "a\\0.py"), (open, None), (open, "."), (open, "")]
calls += [(open, "a.yaml", "x"), (open, "a.yaml", "q"), (open, "a.yaml/"), (open, 999), (os.stat, "a.yaml/b.py")]
calls += [(os.stat, None), (os.lstat, b"none.py"), (os.listdir, "a.yaml"), (os.listdir, ""), (os.scandir, "none")]
calls += [(os.remove, "none.py"), (os.rename, "none.py", "b.py"), (os.mkdir, "no/none"), (os.close, 999)]
for function, *arguments in calls:
    try:
        print("no error", function(*arguments))
    except Exception as error:
        frames = sys.version_info >= (3, 11) and len(traceback.extract_tb(error.__traceback__))
        print(type(error), isinstance(error, OSError) and error, error.__context__, frames)
class Late:
    def __del__(self, stat=os.stat, open=open):
        print(stat("a.yaml").st_size, open("a.yaml", "rb").read())
late = Late()
"""
    job = project.submit({"a.yaml": "old"})
    assert job.run("-c", code) == project.by_hand().run("-c", code)


def test_what_a_job_has_written_is_read_as_it_is_now_by_every_job(project):
    names = [f"{name}.yaml" for name in ("opened", "raw", "replaced", "cut", "sed", "shell", "handed", "untouched")]
    writer = project.submit(dict.fromkeys([*names, "removed.py", "folder/a.py"], "old"))
    reader = project.submit()
    project.write({"untouched.yaml": "edited"})
    code = """
import os, shutil, subprocess, sys
open("opened.yaml", "w").write("new")
os.write(os.open("raw.yaml", os.O_WRONLY), b"new")
open("temporary", "w").write("new"), os.replace("temporary", "replaced.yaml")
os.truncate("cut.yaml", 1), os.remove("removed.py"), shutil.rmtree("folder")
subprocess.run(["sed", "-i", "s/old/new/", "sed.yaml"])
os.system("echo new >shell.yaml; " + sys.executable + " -c 'print(open(\\"shell.yaml\\").read())'")
subprocess.run(["dd", "status=none", "if=opened.yaml", "of=handed.yaml"])
try:
    open("untouched.yaml", "x")
except FileExistsError:
    pass
"""
    assert writer.run("-c", code) == "new"
    for job in (writer, reader):
        assert job.run("-c", READ, *names).split() == ["new", "new", "new", "o", "new", "new", "new", "old"]
        assert job.read_live() == sorted(names[:-1])
        job.run("-c", "import os; assert not os.path.exists('removed.py') and 'folder' not in os.listdir()")
    later = project.submit()
    project.write(dict.fromkeys(names, "edited"))
    assert "edited" not in later.run("-c", READ, *names[:-1])


def test_an_edit_while_a_launcher_runs_the_script_is_no_write(project):
    job = project.submit({"train.py": "old", "a.yaml": "old", "run.sh": "echo new | tee train.py a.yaml run.sh"})
    job.run("-c", "import subprocess; subprocess.run(['sh', 'run.sh', 'train.py', 'a.yaml'])")
    assert job.run("-c", READ, "train.py", "a.yaml", "run.sh").startswith("old old echo")


def test_a_file_counts_as_written_for_as_long_as_a_job_has_it_open(project):
    writer = project.submit({"kept-open.txt": "0", "closed.txt": "0"})
    code = """
with open("closed.txt", "a") as closed:
    closed.write("1")
file = open("kept-open.txt", "a")
print(flush=True), input(), file.write("1"), file.flush(), print(flush=True), input()
"""
    with writer.start("-c", code) as process:
        process.stdout.readline()
        reader = project.submit()
        project.write({"closed.txt": "edited"})
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        assert reader.run("-c", READ, "kept-open.txt", "closed.txt") == "01 01"
        process.kill()
    View(str(writer.folder)).close_marks()
    shutil.rmtree(writer.folder)
    assert reader.run("-c", READ, "kept-open.txt") == "01"
    later = project.submit()
    project.write({"kept-open.txt": "edited"})
    assert later.run("-c", READ, "kept-open.txt") == "01"


def test_jobs_that_update_a_file_under_a_lock_lose_nothing(project):
    code = """
import fcntl, os
def add(name):
    count = int(open(name).read())
    with open(name, "w") as file:
        file.write(str(count + 1))
print(flush=True), input()
for _ in range(30):
    with open("state.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        add("state.json"), add("results.json")
    with open("count.json", "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        os.stat("count.json")
        count = int(file.read())
        file.seek(0), file.write(str(count + 1)), file.flush()
"""
    names = ("state.json", "results.json", "count.json")
    project.write(dict.fromkeys(names, "0"))
    processes = [project.submit().start("-c", code) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.communicate()[0] for process in processes] == [""] * 3
    assert [(project.root / name).read_text() for name in names] == ["90"] * 3


def test_a_config_that_changed_while_an_earlier_job_ran_is_read_as_it_is_now(project):
    job = project.submit(
        {"best.yaml": "old", "model.py": "old", ".env": "old"},
        ["best.yaml", "model.py"],
        windows=[(0, time.time() + 600)],
    )
    project.write({"best.yaml": "new", "model.py": "new", ".env": "new"})
    assert job.run("-c", READ, "best.yaml", "model.py", ".env") == "new old new"
    assert job.read_live() == ["best.yaml"]


def test_an_option_of_cp_is_not_taken_for_an_edit_in_place(project):
    job = project.submit({"model.py": "old"})
    project.write({"model.py": "new"})
    job.run("-c", "import subprocess; subprocess.run(['cp', '-i', 'model.py', '../backup.py'])")
    assert job.run("-c", READ, "model.py") == "old"


def test_a_changed_script_that_a_child_reads_without_the_hook_is_named(project):
    names = ("run.sh", "passed_on.py", "isolated.py", "served.py")
    job = project.submit(dict.fromkeys(names, "# old"))
    project.write(dict.fromkeys(names, "# new"))
    code = """
import subprocess, sys
subprocess.run(["sh", "run.sh", "passed_on.py"])
subprocess.run([sys.executable, "-u", "-I", "isolated.py"])
subprocess.run([sys.executable, "-Wignore::ImportWarning", "served.py", "-I"])
"""
    job.run("-c", code)
    assert job.read_live() == ["isolated.py", "run.sh"]


def test_changed_kernels_are_named_when_the_job_builds_an_extension(project):
    job = project.submit({"add.cu": "old", "same.cu": "old", "model.py": "old", "ninja": "#!/bin/sh"})
    project.write({"add.cu": "new", "same.cu": "old", "model.py": "new"})
    (project.root / "ninja").chmod(0o755)
    job.run("-c", "import subprocess; subprocess.run(['./ninja', '-v'])")
    assert job.read_live() == ["add.cu"]
