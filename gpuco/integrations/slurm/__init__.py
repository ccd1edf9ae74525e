"""Runs sbatch scripts, on the standard library alone.

At submission, `script.py` reads the directives and `translation.py` turns them into submit options. In the job's
supervisor, `job.py` sets up what Slurm would. In the job, `bin/` has Slurm's commands: `srun.py`, and those of
`cli/jobs/slurm/`. Across nodes, `other_nodes.py` reaches each one's `task_server.py`; those two need `cryptography`.
"""
