"""The step of a migration that takes secrets out of all but the commands and environments of the stored jobs."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from gpuco.common.limits import NAME_LENGTH
from gpuco.common.masking import Secrets, mask_random
from gpuco.common.secret_signs import MASK
from gpuco.common.text import common_prefix, printable
from gpuco.learn.command_kind import identify_again
from gpuco.learn.kinds import RUNS_KEPT
from gpuco.model.job import Kind
from gpuco.queue.store import Store
from gpuco.queue.store.documents import DAMAGED, dump, in_pages
from gpuco.queue.store.erasure import call_for_erasure
from gpuco.queue.store.job_rows import load_job
from gpuco.queue.store.keys import sweep_key_of
from gpuco.queue.store.secrets import masked_command, view_to_store

LATEST_SECRETS = 100  # of a user, that are looked for in what has outlasted its job
_ORDINARY_NAME = r"[a-z0-9]{1,11}(?:[-_. ][a-z0-9]{1,11})*"  # such as qwen2vl7b-sft, which only looks random
_IS_NAMED = "group_id = ? AND json_extract(job, '$.name') = ?"
_QUOTES_A_COMMAND = "({0} LIKE '%could not start%' OR {0} LIKE '%no program%')"


def scrub(store: Store) -> None:
    _Scrubber(store).run()
    call_for_erasure(store.database)


class _Scrubber:
    def __init__(self, store: Store) -> None:
        self._store, self._sql = store, store.database.execute
        self._values: dict[str | Kind, dict[str, None]] = defaultdict(dict)  # by user and by kind, the latest last
        self._kinds: dict[Kind, Kind] = {}  # what has become of each
        self._titles: dict[tuple[str, str], str] = {}  # the same, by user and title
        self._names: dict[int, tuple[str, str]] = {}  # the old and the new one, of the jobs that are renamed
        self._environment = functools.lru_cache(maxsize=16)(self._read_environment)
        self._known = functools.lru_cache(maxsize=64)(self._known_of)

    def run(self) -> None:
        for row in self._rows("SELECT id, job, command, environment_id, group_id FROM jobs"):
            with contextlib.suppress(*DAMAGED):
                self._scrub_job(*row)
        self._scrub_runs()
        self._titles = {(old.user, printable(old.title)): printable(new.title) for old, new in self._kinds.items()}
        self._scrub_ledger()
        self._scrub_removed_jobs()
        self._scrub_groups()
        self._scrub_texts()
        for step in (self._scrub_spans, self._scrub_tree, self._follow_kinds):
            with contextlib.suppress(*DAMAGED):
                step()

    def _scrub_job(self, job_id: int, text: str, command_text: str, environment_id: int, group_id: int | None) -> None:
        job, command = json.loads(text), json.loads(command_text)
        environment, inherited = self._environment(environment_id)
        argv, parameters, old_kind = command["argv"], command.get("parameters", {}), Kind(**job["kind"])
        secrets = inherited.with_those_of(argv, parameters, environment)
        for key in (old_kind, old_kind.user):
            for value in sorted(secrets.values):
                self._values[key][value] = self._values[key].pop(value, None)
        if masked := masked_command(argv, parameters, command.get("output"), secrets):
            self._sql("UPDATE jobs SET command = ? WHERE id = ?", (dump(command | {"masked": masked}), job_id))
        kind, usual_name, arguments = identify_again(old_kind, job.get("arguments", {}), secrets)
        self._kinds[old_kind] = kind
        name = _renamed(job["name"], old_kind, usual_name) if kind != old_kind else job["name"]
        new = job | {"kind": vars(kind), "name": secrets.mask_named("", name), "arguments": arguments}
        new |= {"public_name": secrets.mask_named("", job["public_name"])} if job.get("public_name") else {}
        if new["name"] != job["name"]:
            self._names[job_id] = job["name"], new["name"]
        if new != job:
            strand = sweep_key_of(load_job(job_id, dump(new), group_id)) if kind != old_kind else None
            self._sql("UPDATE jobs SET job = ?, strand = coalesce(?, strand) WHERE id = ?", (dump(new), strand, job_id))
        quoting = "(attempt LIKE '%\"view\"%' OR attempt LIKE '%cannot_start%' OR attempt LIKE '%\"text\"%')"
        query = f"SELECT rowid, attempt FROM attempts WHERE job_id = ? AND {quoting}"
        for rowid, attempt in self._sql(query, (job_id,)).fetchall():
            scrubbed = _scrub_attempt(json.loads(attempt), new["name"], secrets)
            self._sql("UPDATE attempts SET attempt = ? WHERE rowid = ?", (dump(scrubbed), rowid))

    def _scrub_runs(self) -> None:
        merged = set()
        for run_id, kind_text, text in self._rows("SELECT id, kind, run FROM runs"):
            with contextlib.suppress(*DAMAGED):
                old, run = Kind(**json.loads(kind_text)), json.loads(text)
                kind, _, arguments = identify_again(old, run.get("arguments", {}), self._known(old.user, old))
                self._kinds[old] = kind
                if (kind, arguments) != (old, run.get("arguments", {})):
                    merged.add(dump(kind))
                    values = dump(kind), dump(run | {"arguments": arguments}), run_id
                    self._sql("UPDATE runs SET kind = ?, run = ? WHERE id = ?", values)
        surplus = "SELECT id FROM runs WHERE kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        for key in merged:  # each token had made a kind of its own
            self._sql(f"DELETE FROM runs WHERE id IN ({surplus})", (key, RUNS_KEPT))

    def _scrub_ledger(self) -> None:
        self._store.database.create_function("scrubbed", 2, functools.lru_cache(maxsize=4096)(self._title))
        self._sql("UPDATE ledger SET kind = scrubbed(user, kind) WHERE kind != scrubbed(user, kind)")

    def _scrub_removed_jobs(self) -> None:
        for job_id, user, text, attempt in self._rows("SELECT id, user, job, attempt FROM removed_jobs"):
            with contextlib.suppress(*DAMAGED):
                job = json.loads(text)
                new = job | {key: self._title(user, job[key]) for key in ("name", "public_name") if job.get(key)}
                scrubbed = attempt and _scrub_attempt(json.loads(attempt), new["name"], self._known(user))
                if new != job or (attempt and scrubbed != json.loads(attempt)):
                    values = dump(new), scrubbed and dump(scrubbed), job_id
                    self._sql("UPDATE removed_jobs SET job = ?, attempt = ? WHERE id = ?", values)

    def _scrub_groups(self) -> None:
        for group_id, user, text in self._rows("SELECT id, user, title FROM groups"):
            with contextlib.suppress(*DAMAGED):
                members = self._store.jobs.ids_where("group_id = ?", group_id)
                title = json.loads(text)
                # A title is its first jobs' name, or the start of that, which can end in the middle of a secret.
                renamed = (self._names[each] for each in members if each in self._names)
                if names := list({new: None for old, new in renamed if old.startswith(title.removesuffix("…"))}):
                    title = names[0] if len(names) == 1 else f"{common_prefix(names).strip() or names[0]}…"
                elif not self._store.jobs.any_where(_IS_NAMED, group_id, printable(title)):
                    title = self._title(user, title)
                self._sql("UPDATE groups SET title = ? WHERE id = ?", (dump(title), group_id))

    def _scrub_texts(self) -> None:
        """Scrub the reasons that quote a command, and the notifications that are yet to be sent."""
        user_of = "(SELECT user FROM outcomes WHERE id = job_id)"
        for table, column, user in (
            ("jobs", "reason", "user"),
            ("removed_jobs", "reason", "user"),
            ("decisions", "decision", user_of),
        ):
            query = f"SELECT id, {user}, {column} FROM {table} WHERE {_QUOTES_A_COMMAND.format(column)}"
            for row_id, owner, text in self._sql(query).fetchall():
                with contextlib.suppress(*DAMAGED):
                    scrubbed = _each_text(json.loads(text), self._known(owner).mask_line)
                    self._sql(f"UPDATE {table} SET {column} = ? WHERE id = ?", (dump(scrubbed), row_id))
        for notice_id, job_id, owner, text in self._sql(
            f"SELECT id, job_id, {user_of}, notice FROM notices"
        ).fetchall():
            with contextlib.suppress(*DAMAGED):
                line, variables = json.loads(text)
                old = variables["GPUCO_JOB_NAME"]
                new = self._names[job_id][1] if job_id in self._names else self._title(owner, old)
                message = variables["GPUCO_MESSAGE"].replace(printable(old), printable(new))
                variables |= {"GPUCO_JOB_NAME": new, "GPUCO_MESSAGE": self._known(owner).mask_text(message)}
                self._sql("UPDATE notices SET notice = ? WHERE id = ?", (dump((line, variables)), notice_id))

    def _scrub_spans(self) -> None:
        saved = self._store.get_value("spans") or {}
        for span in saved.get("spans", ()):
            span["kind"] = self._title(span["user"], printable(span.get("kind", "")))
        if saved:
            self._store.set_value("spans", saved)

    def _scrub_tree(self) -> None:
        """It knows commands by their labels. One that it no longer knows gets the mean, until the next fit."""
        if tree := self._store.get_value("tree"):
            labels = {f"command {kind.label}" for kind in self._kinds.values()}
            by_name = {
                name: s for name, s in tree["by_name"].items() if name in labels or not name.startswith("command ")
            }
            self._store.set_value("tree", tree | {"by_name": by_name})

    def _follow_kinds(self) -> None:
        """Give the new kinds what is stored under the ids of the old ones."""
        ids = {old.short_id: new.short_id for old, new in self._kinds.items() if old != new}

        def follow(key: str) -> str:
            return " ".join(ids.get(word, word) for word in key.split())

        if slowdowns := self._store.get_value("slowdowns"):
            speeds: dict[str, float] = {}
            for pair, speed in slowdowns.get("speeds", {}).items():
                speeds[follow(pair)] = min(speed, speeds.get(follow(pair), speed))
            self._store.set_value("slowdowns", slowdowns | {"speeds": speeds})
        if unsuspendable := self._store.get_value("unsuspendable"):
            self._store.set_value("unsuspendable", sorted(set(map(follow, unsuspendable))))
        if traffic := self._store.get_value("traffic"):
            self._store.set_value("traffic", {follow(key): mib_s for key, mib_s in traffic.items()})

    def _title(self, user: str, title: str) -> str:
        """Scrub the title of a kind, or a name that may have been made from one. The kind may be long forgotten."""
        if known := self._titles.get((user, title)):
            return known
        if re.fullmatch(_ORDINARY_NAME, title):
            return self._known(user).mask_line(title)
        if assignment := re.fullmatch(r"([A-Z_][A-Z0-9_]*=).*?((?: [A-Za-z][\w-]{0,19}){0,2})", title, re.DOTALL):
            title = " ".join((assignment[1] + MASK, *self._known(user).mask_words(["", *assignment[2].split()])[1:]))
        return mask_random(self._known(user).mask_line(title))

    def _rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        return in_pages(self._store.database, f"{query} WHERE id > ? ORDER BY id")

    def _read_environment(self, environment_id: int) -> tuple[dict[str, str], Secrets]:
        environment = json.loads(
            self._sql("SELECT variables FROM environments WHERE id = ?", (environment_id,)).fetchone()[0]
        )
        return environment, Secrets.of_environment(environment)

    def _known_of(self, *keys: str | Kind) -> Secrets:
        return Secrets(value for key in keys for value in list(self._values.get(key, ()))[-LATEST_SECRETS:])


def _renamed(name: str, old_kind: Kind, usual_name: str) -> str:
    """Return the name of a job whose kind has changed. That of a gang's part begins with its cluster's id."""
    for prefix in ("", *re.findall(r"^c\d+: ", name)):
        if name in ((prefix + old)[:NAME_LENGTH] for old in (old_kind.title, old_kind.label)):
            return (prefix + usual_name)[:NAME_LENGTH]
    return name


def _scrub_attempt(attempt: dict[str, Any], name: str, secrets: Secrets) -> dict[str, Any]:
    if (outcome := attempt.get("outcome")) and outcome.get("detail"):
        outcome["detail"] = secrets.mask_line(outcome["detail"])
    _scrub_warnings(attempt, secrets)
    for holder in _holders_of_views(attempt):
        view = json.loads(holder["view"])
        _scrub_warnings(view, secrets)
        view |= {key: secrets.mask_line(view[key]) for key in ("reason", "output") if view.get(key)}
        holder["view"] = view_to_store(view | {"name": name})
    return attempt


def _holders_of_views(attempt: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (each for each in (attempt.get("handover"), *attempt.get("parts", ())) if each and each.get("view"))


def _scrub_warnings(holder: dict[str, Any], secrets: Secrets) -> None:
    for warning in holder.get("warnings", ()):
        text = secrets.mask_line(warning["text"])
        warning["text"] = (
            mask_random(text) if warning["code"] == "left_running" else text
        )  # its commands were cut short


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    return value | {"text": change(value["text"])} if isinstance(value, dict) else change(value)
