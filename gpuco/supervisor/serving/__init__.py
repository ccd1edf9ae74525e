"""Gives a job the code that was submitted, or finds that it cannot.

- A shell script that the command or another such script names by its path runs from a copy, under its own name. One
  that runs through `trap`, or whose name is computed, is read as it is now.
- A script of another language runs from a hidden copy beside it. The copy is removed at the end.
- If the job's directory is a folder of code that you have removed, it is made again.
- If a script copies or packs a folder, it gets the files as they are now.
- After `git pull`, `git checkout` or the like in its command or shell script, a job gets the files that changed since
  its start.
- A job that it submits gets the files as they are on the disk then. An executor's workers and Hydra's runs get their
  client's code.
"""
