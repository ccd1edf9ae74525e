"""Runs sbatch scripts, on the standard library alone.

At submission, `script.py` reads the directives and `translation.py` turns them into submit options. In the job's
supervisor, `job.py` sets up what Slurm would. In the job, `bin/` has Slurm's commands: `srun.py`, and those of
`cli/jobs/slurm/`. Across nodes, `other_nodes.py` reaches each one's `task_server.py`; those two need `cryptography`.

`bin/` must keep its place, since jobs run across upgrades. Its scripts, and those that `cli/jobs/slurm/folder.py`
writes for a user's PATH, start `bin/slurm_command.py`. `sbatch` and `srun` lay their options over a script's
directives. The other commands list jobs through `cli/jobs/slurm/queues.py`, which joins the node's queue and the
cluster's. They store nothing, and the agent has no request for them alone.

On each node but the first, the supervisor runs `task_server.py` in the script's place. So tasks descend from their own
node's supervisor, which signals and counts them. `layout.py` and `steps.py` choose nodes and cards for all of them.
When the script has ended, the first supervisor tells the servers (`supervisor/other_parts.py`).
"""
