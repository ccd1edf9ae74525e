"""The page on the code that a job runs, from the lists of names and from the modules that keep and serve it."""

from __future__ import annotations

from gpuco.client.snapshot import scope
from gpuco.client.snapshot.hook import kinds
from tools.reference.markdown import blocks, table
from tools.reference.stated_rules import quoted, rules_at

TITLE, SUMMARY = "Code", "Which files a snapshot keeps, and which version a job reads"


def page() -> str:
    return blocks(
        f"# {TITLE}",
        "A job runs your code as it was when `submit` returned. That copy is its *snapshot*. "
        "[Limits](limits.md#code) has the sizes.",
        "## What is kept",
        rules_at("client.snapshot.selection", "client.snapshot.scope"),
        "Data, outputs, environments and credentials are not kept. A job reads them as they are at that moment. "
        "gpuco knows them by [their names](#names-of-files).",
        rules_at("client.snapshot.areas:_holds_credentials"),
        "## What a job reads",
        rules_at("client.snapshot.hook.startup", "supervisor.serving"),
        "## Files that jobs write",
        "A job reads a file as it is now if a job has written it since the submission. So the jobs of a sweep can all "
        "update one table. A file counts as written in these cases:",
        rules_at("client.snapshot.hook.view:View.is_live", "client.snapshot.hook.updating"),
        "## Held jobs",
        rules_at("supervisor.serving.plan"),
        "`why` names the file, `wait` exits with 1, and `gpuco run` exits with 126. To go on, run "
        "`gpuco edit ID --current-code`. Or undo the change, and run `gpuco release ID`.",
        "## Running again",
        rules_at("client.snapshot.renewal"),
        "## The same work",
        "`--skip-done` and `pipeline run --resume` leave out work that is done.",
        rules_at("queue.handlers.same_work"),
        "## Live code",
        rules_at("client.snapshot.capture:_runs_live", "supervisor.worktree"),
        f"The notebooks and editors are {quoted(sorted(scope.NOTEBOOKS_AND_EDITORS))}.",
        "## With `--host`",
        "The *laptop* is the machine where you type, and the *box* is the one that runs the job.",
        rules_at("cli.remote.laptop_code", "cli.remote.unsent", "client.snapshot.sent"),
        "### Files that differ on the box",
        rules_at("client.snapshot.hook.older_copies", "client.snapshot.hook.appending"),
        "## Names of files",
        table(("Kind", "Known by", "Names"), _names()),
        table(("Library", "Files that it writes in compiled code"), _native_writers()),
    )


def _names() -> list[tuple[str, str, str]]:
    rows = (
        ("Source", "Its ending", kinds.SOURCE_ENDINGS),
        ("Config", "Its ending. A `.txt` or `.md` counts if its name or folder has `prompt`.", kinds.CONFIG_ENDINGS),
        ("Folder of configs", "A part of its name", kinds.CONFIG_SIGNS),
        ("Data", "Its ending", kinds.DATA_ENDINGS),
        (
            "Folder of outputs",
            "Its name, if it has no `.py` or `.sh`. Tracked files in it are kept.",
            sorted(kinds.OUTPUT_FOLDERS),
        ),
        ("Table of results", f"One of {quoted(kinds._TABLE_ENDINGS)}, and a word", sorted(kinds.OUTPUT_WORDS)),
        ("Environment", "Its name, or a file in it", sorted(kinds.NEVER_CODE | kinds.ENVIRONMENT_SIGNS)),
        ("Credentials", "Its name", sorted(kinds._CREDENTIALS)),
        ("Credentials", "Its ending", kinds._CREDENTIALS_ENDINGS),
        ("Credentials", "Its folder, unless it is source", sorted(kinds._CREDENTIALS_FOLDERS)),
        ("Credentials", "A name such as `hf_token.txt`, or a word in it", sorted(kinds._CREDENTIALS_WORDS)),
    )
    return [(kind, sign, quoted(names)) for kind, sign, names in rows]


def _native_writers() -> list[tuple[str, str]]:
    by_files: dict[tuple[str, ...], list[str]] = {}
    for library, files in kinds.NATIVE_WRITERS.items():
        by_files.setdefault(files, []).append(library)
    return [(quoted(libraries), quoted(files)) for files, libraries in by_files.items()]
