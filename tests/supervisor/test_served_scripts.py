"""Scripts run from their copies, and Python keeps its hook, with nothing else changed from a run by hand."""

import os
import shlex
import shutil

import pytest

from tests.support.repositories import make_repository

LOOKS_AT_ITSELF = """
echo "$0 $(basename "$0") $(cd "$(dirname "$0")" && pwd) $LINENO $# $*"
read -r line; echo "$line"
. "$(dirname "$0")/lib.sh"
"""
IN_BASH = """
f() { echo "${BASH_SOURCE[0]} ${FUNCNAME[*]} ${BASH_LINENO[*]}"; missing_program || :; }; f
[[ "${BASH_SOURCE[0]}" == "$0" ]] && echo main
(return 0 2>/dev/null) && echo sourced
env | grep -c ^BASH_ || :
echo $-; set -x
"""
SCRIPTS = {
    "s/b.sh": f"#!/bin/bash -u{LOOKS_AT_ITSELF}{IN_BASH}false; exit 7\n",
    "s/env.sh": f"#!/usr/bin/env bash{LOOKS_AT_ITSELF}{IN_BASH}",
    "s/d.sh": f"#!/bin/sh -e{LOOKS_AT_ITSELF}false | true; false; exit 7\n",
    "s/login.sh": f'#!/bin/bash -l{LOOKS_AT_ITSELF}echo "${{BASH_SOURCE[0]}} $BASH_SOURCE"\n',
    "s/first.sh": 'f() { dirname "${BASH_SOURCE[0]}"; }; f',
    "s/outer.sh": '#!/bin/bash\nHERE=$(dirname "$0")\nbash "$HERE/b.sh" "$@"\ncd s; ./d.sh 1 | cat\n',
    "s/main.pl": '#!/usr/bin/env perl\nuse FindBin; print "$FindBin::Bin @ARGV\\n"; exit 3\n',
}
PRINTS = "import os, sys, model; print(model.X, [p for p in sys.path if p.startswith(os.getcwd())])"


@pytest.mark.parametrize(
    "typed",
    [
        "bash s/b.sh 'a b' c",
        "s/b.sh '' bash -c 'a | b'",
        "nice ./s/env.sh 1",
        "bash -eo pipefail 'ROOT/s/b.sh'",
        "env -C s sh d.sh a",
        "s/d.sh a",
        "s/login.sh a",
        "s/outer.sh a",
        "bash s/first.sh",
        "sh -c 'cd s && for i in 1 2; do bash b.sh $i; done; echo `./d.sh`'",
        "bash -c 'S=s/d.sh; sh $S a; exec \"$PWD\"/s/env.sh'",
        "perl -w s/main.pl a",
        "sh -c 'cd s; ./main.pl a; perl main.pl b'",
    ],
)
def test_a_script_runs_as_by_hand_whenever_it_is_edited(project, typed):
    if "main.pl" in typed and not shutil.which("perl"):
        pytest.skip("no perl")
    project.write(SCRIPTS | {"s/lib.sh": 'echo "lib of $0"'})
    argv = shlex.split(typed.replace("ROOT", str(project.root)))
    expected, spec = project.by_hand(argv), project.submit(argv)
    assert expected[1]
    project.write(dict.fromkeys(SCRIPTS, "#!/bin/false\necho edited"))
    assert project.run(spec, after_start=dict.fromkeys(SCRIPTS, "echo late")) == (expected, ())
    assert sorted(os.listdir("s")) == sorted([*map(os.path.basename, SCRIPTS), "lib.sh"])


def test_scripts_that_are_gone_still_run(project):
    project.write(
        {"run.sh": "#!/bin/bash\nsh b.sh\n./a.py", "b.sh": "echo b", "a.py": "#!/usr/bin/env python\nprint(1)"}
    )
    spec = project.submit("./run.sh")
    submitted = dict(spec["files"])
    for name in ("run.sh", "b.sh", "a.py"):
        os.unlink(name)
    assert project.prepare(dict(spec)).files == submitted
    project.temporary.clear()
    assert project.run(spec) == ((0, "b\n1\n", ""), ())


@pytest.mark.parametrize("run", ["bash x.sh", "dash x.sh", "./x.sh"])
def test_a_script_that_was_taken_for_another_runs_itself(project, run):
    project.write({f"{name}/x.sh": f'#!/bin/bash\necho {name} "$0" "$BASH_SOURCE"' for name in "ab"})
    argv = ["sh", "-c", f"if true; then cd a; else cd ../b; fi; {run}"]
    assert project.run(project.submit(argv))[0] == project.by_hand(argv)


def test_a_script_that_the_command_rewrites_runs_as_it_is_then(project):
    project.write({"a.sh": "echo old"})
    assert project.run(project.submit("sh -c 'sed -i s/old/new/ a.sh; sh a.sh'")) == ((0, "new\n", ""), ("a.sh",))


@pytest.mark.parametrize("inherited", ["", "own"])
@pytest.mark.parametrize(
    "typed",
    [
        "env PYTHONPATH=lib python bin/a.py",
        "sh -c 'PYTHONPATH=$PYTHONPATH:lib python bin/a.py'",
        "bash -c 'export \"PYTHONPATH=$PWD/lib\"; PYTHONPATH+=:more; env A=1 python bin/a.py | cat'",
        "bash run.sh",
        "sh -c '. ./env.sh; python bin/a.py'",
        "sh -c 'unset PYTHONPATH; cd lib; python ../bin/../lib/b.py'",
    ],
)
def test_python_keeps_its_hook_and_the_path_that_it_would_have(project, typed, inherited):
    project.environment |= {"PYTHONPATH": inherited} if inherited else {}
    project.write({"bin/a.py": PRINTS, "lib/b.py": PRINTS, "lib/model.py": "X = 1", "env.sh": "export PYTHONPATH=lib"})
    project.write({"run.sh": 'set -u\nexport PYTHONPATH="lib${PYTHONPATH:+:$PYTHONPATH}"\npython bin/a.py'})
    expected, spec = project.by_hand(shlex.split(typed)), project.submit(typed)
    assert expected[1].startswith("1 ")
    project.write({"lib/model.py": "X = 22"})
    assert project.run(spec) == (expected, ())


def test_a_store_with_a_colon_in_its_path(project):
    project.store = project.store.with_name("a:b c")
    project.write({"a.py": "print(1)", "run.sh": "PYTHONPATH=. python a.py; python a.py"})
    spec = project.submit("sh run.sh")
    project.write({"a.py": "print(2)"})
    assert project.run(spec) == ((0, "1\n1\n", ""), ())


def test_decisions_and_digests_come_from_the_submitted_files(project):
    project.write({"run.sh": "python a.py --epochs 7 > log.txt", "a.py": ""})
    spec = project.submit("bash run.sh") | {"prints_into_log": True}
    project.write({"run.sh": "deepspeed a.py --epochs 9"})
    code = project.prepare(spec)
    assert (code.files, code.likely_totals()["epochs"]) == (spec["files"], [7])
    assert not {"PYTHONUNBUFFERED", "GPUCO_PYTHON"} & spec["environment"].keys()


@pytest.mark.parametrize(
    "steps", ['cd "$(GIT)"; sh a.sh', 'ROOT=`GIT`; sh "$ROOT/a.sh"', "R=$(GIT || pwd); IFS=; cd $R; sh a.sh"]
)
def test_a_script_that_is_named_from_the_top_of_the_repository_runs_from_its_copy(project, steps):
    make_repository(project.root, {"a.sh": "echo old", "jobs/a.sh": "echo other"})
    spec = project.submit(["sh", "-c", "cd jobs; " + steps.replace("GIT", "git rev-parse --show-toplevel")])
    project.write({"a.sh": "echo new"})
    assert project.run(spec) == ((0, "old\n", ""), ())
