"""Runs a function of shell under both queues, and gives what it left behind as text that can be compared.

These are not compared:

- The wording on standard error, and the `slurmstepd:` lines in a job's files. gpuco has messages of its own.
- The ids themselves, and an array's `%j`. Slurm numbers an array's jobs as they start.
- Separate disks, a real network and several users. The two nodes are host names on one machine, and all runs as root.
- Limits on RAM and CPUs, and the usage in `sacct`. That Slurm has no cgroups, and gathers no usage.
- Real cards, MPI, terminals, and other versions of Slurm.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

LONGEST_CASE_S = 150  # Slurm's shortest limit is a minute, which it checks twice a minute
JOB_ID = re.compile(r"(?:1000)?700\d{3}")  # no other number in any output looks like this


def cases(file, prefix):
    return re.findall(rf"^({prefix}_\w+)\(\)", file.read_text(), re.MULTILINE)


def outcomes(file, case, slurm, gpuco, folder):
    """`slurm` and `gpuco` are the variables under which the commands are theirs."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(outcome, [file] * 2, [case] * 2, (slurm, gpuco), (folder / "slurm", folder / "gpuco")))


def outcome(file, case, variables, folder):
    """Return the exit code, output and files as text, with the folder and the ids of jobs replaced by names.

    What the commands say on standard error is worded differently on purpose, and so is only shown.
    """

    def bash(line):
        argv = ["timeout", str(LONGEST_CASE_S), "bash", "-c", f". {file}; {line}"]
        how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(argv, env=variables | {"HOME": str(folder)}, cwd=folder, check=False, **how)

    folder.mkdir()
    result = bash(case)
    assert bash("scancel -u root; finish").returncode == 0
    assert result.returncode != 124, f"it never ended in {folder}, and printed {result.stdout!r}"
    names = {job_id: f"JOB{n:03}" for n, job_id in enumerate(dict.fromkeys(JOB_ID.findall(result.stdout)))}

    def neutral(text):
        return JOB_ID.sub(lambda found: names.get(found[0], "JOBxxx"), text).replace(str(folder), "FOLDER")

    paths = (path for path in folder.rglob("*") if path.is_file())
    files = sorted(neutral(f"--- {path.relative_to(folder)}\n{path.read_text()}") for path in paths)
    return "".join((f"--- exit code {result.returncode}\n", neutral(result.stdout), *files))
