"""Keeps the code of a submission, so that its jobs run that whatever is edited later.

1. This package runs in `submit`, as the user. A snapshot has an *area* for each repository or folder. It asks git only
   when the index has changed, and reads only the files whose status has. New contents go into one *pack* in the user's
   store, `code/UID/`. `hook/packs.py` has the format.
2. The job's `KeptCode` names its packs. `queue/code_store.py` deletes those that no job needs, so a client locks the
   ones that it is about to submit.
3. At the start, `supervisor/serving/` walks the command and its shell scripts. It puts the hook into PYTHONPATH, gives
   scripts their copies, and reports a changed file that it cannot serve, for which the job is held.
4. `hook/` runs in each Python of the job, and serves the packs at the live paths. It leaves a mark in the store for
   each file that it writes, from which `hook/view.py` tells that every job is to read that file live.

A cluster's client sends the head the packs that it lacks, and the head does the same for the job's node.
"""
