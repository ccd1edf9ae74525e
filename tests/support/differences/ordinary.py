"""The commands that need no framework."""

import sys

from tests.support.differences.compare import REFUSED, Case

NOTE = "env -0 > own.env"
NOTE_IN_PYTHON = "import os; open('own.env', 'wb').write(open('/proc/self/environ', 'rb').read())"
TEXT = {"in.txt": "pear\napple\nfig"}
BUSY = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done"
PIPES, TERMINAL = "A pipe in a line of shell", "A terminal"


def line(code, **given):
    return Case(f"{NOTE}; {code}", **given)


def script(code, shell="bash", files=None, **given):
    return Case(["./run"], files={"run": f"#!/bin/{shell}\n{NOTE}\n{code}\n"} | (files or {}), **given)


def python(code, *arguments, **given):
    files = {"main.py": f"{NOTE_IN_PYTHON}\nimport sys\n{code}\n"}
    return Case([sys.executable, "-S", "main.py", *arguments], files=files, **given)


def stand_in(name, code="", *arguments, **given):
    return Case([f"./{name}", *arguments], files={name: f"#!/bin/sh\n{NOTE}\n{code}\n"}, **given)


CASES = {
    # It takes longest, so it is the first to start.
    "an idle monitor": line(
        "(until [ -e ../job-has-ended ]; do sleep 1; done; echo late > late.txt) > /dev/null 2>&1 & echo done",
        kept_output="done\n|gpuco ended what it had left behind",
        row="An idle process left behind",
        differences={"late.txt": ("late\n", None), "output": ("done\n", "done\ngpuco ended what it had left behind")},
    ),
    "odd arguments": python("print(ascii(sys.argv[1:]))", "a b", "", "$HOME;*", "--gpus", "é\n"),
    "odd variables": line('printf %s "$ODD"', environment={"ODD": "a=b\n'\"é", "EMPTY": ""}),
    "an exit status": line("echo bad >&2; exit 7", status=7),
    "an exception": python("raise KeyError('labels')", status=1, environment={"PYTHON_COLORS": "0"}),
    "a signal": python("os.kill(os.getpid(), 10)", status=138),
    "a missing program": line("no-such-program", status=127),
    "both outputs, in order": line("echo 1; echo 2 >&2; echo 3; printf 4 >&2"),
    "bytes that are no text": line(r"printf 'a\0b\377\r\033[1mc'"),
    "much output": line("seq 200000"),
    "to /dev/stderr": line("echo 1; echo 2 > /dev/stderr; echo 3 > /dev/stdout; echo 4 >> /dev/stderr; echo 5"),
    "tee to /dev/stderr": line("echo 1; echo 2 | tee /dev/stderr > copy.txt; echo 3 > /proc/self/fd/1"),
    "Python opens /dev/stdout": python("print(1); print(2, file=open('/dev/stdout', 'w'), flush=True); print(3)"),
    "redirections": line(
        "sort < in.txt > out.txt; echo x >> out.txt; ls no 2> err.txt; exec 3>&1; echo 3 >&3", files=TEXT
    ),
    "a script that logs itself": script("exec > >(tee log.txt) 2>&1; echo 1; echo 2 >&2"),
    "a here-document": line("cat <<END | tr a-z A-Z\n$((1 + 2)) | b\nEND"),
    "a pipe": line("sort in.txt | tr a-z A-Z | tee out.txt", files=TEXT),
    "a pipe that loses its reader": line("yes | head -n 2"),
    "a pipe that ends in a failure": line("echo a | grep b", status=1),
    "a pipe as a condition": line("if (echo a; exit 1) | grep -q a; then echo found; fi"),
    "a pipe in a script": script("false | cat"),
    "a pipe that hides a failure": line("(echo 1; exit 3) | tee log.txt", row=PIPES, differences={"status": (0, 3)}),
    "a pipe in sh -c": Case(["sh", "-c", f"{NOTE}; false | cat"], row=PIPES, differences={"status": (0, 1)}),
    "substitutions": line("a=$(echo 1 | cat); diff <(echo $a) <(echo 1) && echo same; echo $0 $#"),
    "traps": script("trap 'echo bye > bye.txt' EXIT; trap 'echo caught' USR1; kill -USR1 $$; trap -p PIPE INT", "bash"),
    "files, links and modes": line("mkdir -p a/b; touch a/b/c; ln -s a/b/c link; chmod 600 in.txt; pwd -P", files=TEXT),
    "limits": line("umask; ulimit -n; ulimit -s; nice; nproc; id -u"),
    "work that is waited for": line("(echo 1 > a.txt) & (echo 2 > b.txt) & wait; cat a.txt b.txt"),
    "work left in the background": script(f"nohup sh -c '{BUSY}; echo $i > result.txt' > log.txt 2>&1 < /dev/null &"),
    "work that prints after its script": script(f"({BUSY}; echo late) &", "sh"),
    "work in a session of its own": line(f"setsid -f sh -c '{BUSY}; echo $i > result.txt'"),
    "a monitor that its script ends": script("sleep 600 & echo 1; kill $!"),
    "work that fails in the background": script(
        f"(while [ -e /proc/$$/cwd ]; do :; done; {BUSY}; exit 5) &",
        kept_output="ended with code 5",
        row="A failure in the background",
        differences={"status": (0, 5), "output": ("", "ended with code 5")},
    ),
    "a pool of processes": python(
        "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1]))"
    ),
    "processes that print into one file": Case(
        f"seq 4 | xargs -P 4 -n 1 {sys.executable} -S rows.py | sort > rows.csv",
        files={"rows.py": f"{NOTE_IN_PYTHON}\nfor row in range(99): print(row, os.sys.argv[1], sep=',')"},
        same="PYTHONUNBUFFERED",
    ),
    "no input": line("wc -c"),
    "a file as input": line("wc -l", files=TEXT, stdin='"$@" < in.txt'),
    "a pipe as input": line("sort", files=TEXT, stdin='cat in.txt | "$@"'),
    "a program as input": Case([sys.executable, "-S", "-"], stdin=f'"$@" <<END\n{NOTE_IN_PYTHON}\nprint(6 * 7)\nEND'),
    "the kind of its input": line(
        "stat -L -c %F /dev/stdin",
        stdin='echo a | "$@"',
        row="Standard input",
        differences={"output": ("fifo\n", "regular file\n")},
    ),
    "a test for a terminal": line("[ -t 1 ]; echo $?", row=TERMINAL, differences={"output": ("0\n", "1\n")}),
    "a script that looks at itself": script(
        'f() { echo "$0 $(basename "$0") $(dirname "$0") ${BASH_SOURCE[0]} $LINENO $-"; nothing; }; f; set -x; :'
    ),
    "a script that is edited, and runs another": script(
        'sh "$(dirname "$0")/sub/b.sh" 1 "2 3"',
        files={"sub/b.sh": 'cd "$(dirname "$0")"; echo "$0 $# $2" > "$(basename "$0" .sh).txt"'},
        edits={"run": "#!/bin/sh\nexit 1", "sub/b.sh": "exit 2"},
    ),
    "a script in another language": Case(
        ["./run"],
        files={"run": f"#!/usr/bin/env perl\nsystem('{NOTE}'); print $0"},
        kept_output=r"^\./(?:run|\.gpuco-)",
        row="A script in another language than sh, bash or Python",
        differences={"output": ("./run", "./.gpuco-")},
    ),
    "data that is edited": script(
        "cat in.npy",
        files={"in.npy": "old"},
        edits={"in.npy": "new"},
        row="Your files",
        differences={"output": ("old", "new")},
    ),
    "a script that refuses a lone MASTER_PORT": python(
        "sys.exit(any(name in os.environ for name in ('MASTER_PORT', 'MASTER_ADDR', 'RANK', 'WORLD_SIZE')))"
    ),
    "a port of the user's": line("echo $MASTER_PORT", environment={"MASTER_PORT": "5"}),
    "a card of its own choice": line(
        "CUDA_VISIBLE_DEVICES=1 true", row="Cards that the command picks", differences={"status": (0, REFUSED)}
    ),
    "a stand-in for tmux": stand_in(
        "tmux", "", "new", "-d", "true", row="Work that is left to a daemon", differences={"status": (0, REFUSED)}
    ),
    "a sweep": line("true", options=("--param", "seed=1"), variables="GPUCO_PARAM_*"),
    "a share of a card": line(
        "true",
        options=("--vram", "2G"),
        variables="XLA_PYTHON_CLIENT_MEM_FRACTION TF_FORCE_GPU_ALLOW_GROWTH GPUCO_LIMIT_VARIABLES",
    ),
    "from a notebook in a container": line(
        "true",
        environment={"MPLBACKEND": "module://matplotlib_inline.backend_inline", "NVIDIA_VISIBLE_DEVICES": "all"},
        variables="MPLBACKEND NVIDIA_VISIBLE_DEVICES",
    ),
    "a stand-in for Apptainer": stand_in(
        "apptainer", "", "exec", "a.sif", variables="APPTAINERENV_* NVIDIA_VISIBLE_DEVICES"
    ),
    "a stand-in for Docker": stand_in(
        "docker",
        """echo "$@" | sed 's/GPU-[-0-9a-z]*/UUID/; s/--cidfile=[^ ]*/--cidfile/'""",
        *("run", "-it", "--gpus", "all", "image"),
        row="A container's options",
        differences={
            "output": (
                "run -it --gpus all image\n",
                'run --cidfile --env=PYTHONUNBUFFERED=1 -i --gpus "device=UUID" image\n',
            )
        },
    ),
    "stand-ins for an old torchrun, side by side": line(
        "./torchrun a & ./torchrun b; wait",
        files={"torchrun": "#!/bin/sh\necho $1 > $1.txt\n"},
        variables="PET_MASTER_PORT PET_STANDALONE PET_LOCAL_ADDR GPUCO_LAUNCHER_VARIABLES",
    ),
}
