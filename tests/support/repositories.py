"""Git repositories and folders of files, for tests of the code that jobs run."""

import subprocess


def git(folder, *words):
    options = ("user.name=a", "user.email=a@example.org", "protocol.file.allow=always", "init.defaultBranch=main")
    argv = ["git", *(word for option in options for word in ("-c", option)), *map(str, words)]
    return subprocess.run(argv, cwd=folder, text=True, check=True, capture_output=True).stdout


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_repository(folder, files):
    write_files(folder, files)
    git(folder, "init", "--quiet")
    commit(folder)
    return folder


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "-m", "work")
