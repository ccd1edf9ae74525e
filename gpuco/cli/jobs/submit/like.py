"""Builds the request of `submit --like`: a stored job again, with the options and arguments of this command line."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Collection
from typing import Any

from gpuco.cli.jobs import job_options
from gpuco.cli.jobs.submit import like_options, sweeps
from gpuco.cli.jobs.submit.like_parameters import AddedArguments, has_value
from gpuco.client import added_arguments, refusals, resource_request, standard_input
from gpuco.client.expansion import add_sweep
from gpuco.client.output_file import filled, is_device
from gpuco.client.queue_choice import choose_queue
from gpuco.client.selectors import route_with_selectors
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot.inputs import local_text
from gpuco.client.snapshot.renewal import read_batch_script, require_current_code
from gpuco.client.submission import Submission, from_wire, shell_command, to_wire
from gpuco.client.sweep import CommandTemplate, Template
from gpuco.common.errors import InputError
from gpuco.common.masking import Secrets
from gpuco.common.paths import Home
from gpuco.integrations.hydra.batch import FOLDER_VARIABLE
from gpuco.protocol import requests


class Copy:
    """It fills in `options` with those of the job that carry over.

    The new job gets the old one's command, directory, environment, standard input and parameters. Your present
    directory and environment play no part. It runs the code as it is now. `#gpuco` and `#SBATCH` lines are not read
    again. The old job must be yours, and not removed. It cannot be an executor's worker, or a run of the Hydra
    launcher.

    Words after `--` are added to the command. In a line of shell they go to the last command that runs a script. With
    `--shell` they are code, at the end of the line.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        like_options.check(options)
        self._options, self._unset = options, like_options.unset_names(options)
        place, reference = route_with_selectors(Home(), options.like)
        if place.via:
            raise InputError(f"Job {options.like} has its code on {place.via}. Run this command there.")
        self._job = job = call_or_start(place, requests.JOB_TO_COPY, {"reference": reference})
        if FOLDER_VARIABLE in job["environment"]:
            raise InputError(f"Job {job['label']} gets its config from a multirun of Hydra. Start that again instead.")
        require_current_code(job)
        self._notices = job["notices"]
        self._is_sweep = bool(options.param or options.array or options.csv)
        rows = sweeps.parameter_rows(options)
        is_of_own_cluster = place.is_cluster and not place.is_lab  # a lab needs no --cluster, which goes by path
        self._carried = like_options.carry_over(options, job["options"], is_of_own_cluster, self._is_sweep)
        if "on" in self._carried:
            options.on = self._indices_of(options.on, place)
        self.home = choose_queue(Home(), vars(options))
        self.submission = self._new_submission()
        self.submission.script_text = self._job["script_text"]
        if job["slurm"] and (options.nodes or len(options.nodelist or ())) > 1:
            self.submission.add_channel_secret()
        unused = self._add_jobs(rows)
        self._add_standard_input()
        self._drop_output_that_would_overwrite()
        self.request = self._request(unused)

    def explaining(self) -> contextlib.AbstractContextManager[None]:
        return refusals.explaining(self._notices, self._origin_of_options_in)

    def _origin_of_options_in(self, refusal: str) -> str | None:
        if not (flags := like_options.flags_named_in(refusal, self._carried)):
            return None
        return f"Job {self._job['label']} had {' and '.join(flags)}; `--unset {flags[0][2:]}` drops it."

    def _indices_of(self, uuids: list[str], place: Home) -> list[int]:
        indices = [int(card["index"]) for card in call_or_start(place, requests.GPUS, {}) if card["uuid"] in uuids]
        if len(indices) < len(uuids):
            raise InputError(f"A card that job {self._job['label']} kept to is gone. Give --on, or add `--unset on`.")
        return indices

    def _new_submission(self) -> Submission:
        job = self._job
        environment = {from_wire(name): from_wire(value) for name, value in job["environment"].items()}
        own = {name: environment.pop(name) for name in map(from_wire, job["own_variables"]) if name in environment}
        if "env" in self._unset and not own:  # earlier versions did not tell them from the inherited ones
            raise InputError(
                f"Job {job['label']} has no record of an --env, so `--unset env` would drop nothing. "
                "Give a variable another value with --env NAME=VALUE, or submit the command anew."
            )
        variables = ({} if "env" in self._unset else own) | job_options.variables(self._options)
        self._require_masks_to_stay(environment | own, environment | variables)
        directory = self._options.cwd or local_text(job["directory"])
        if not (self._options.cwd or os.path.isdir(directory)):
            raise InputError(f"The directory of job {job['label']}, {directory}, is gone. Give another with --cwd.")
        script = job["batch_script"] and local_text(job["batch_script"])
        return Submission(environment, directory, not self.home.is_asked_for, script, variables)

    def _require_masks_to_stay(self, old: dict[bytes, bytes], new: dict[bytes, bytes]) -> None:
        """An argument may be known as a secret only from the variable that has the same value."""
        (stored,) = self._job["jobs"]
        before, after = ({os.fsdecode(name): os.fsdecode(each[name]) for name in each} for each in (old, new))
        words = list(map(local_text, [*stored["argv"], *stored["parameters"].values()]))
        shown = Secrets.of_environment(after).with_those_of(words, {}, after).mask_words(words)
        for name in sorted(name for name in before if before[name] != after.get(name)):
            if Secrets.of_environment({name: before[name]}).mask_words(shown) != shown:
                raise InputError(
                    f"The command of job {self._job['label']} has the value of {name}, which would be listed "
                    "unmasked without that variable. Keep it as it is, or submit the command anew."
                )

    def _add_jobs(self, rows: list[dict[str, str]]) -> list[str]:
        """Add a job for each row, with the parameters that the row does not replace. Return the unused parameters."""
        options, (stored,) = self._options, self._job["jobs"]
        argv, kept = self._command_and_parameters(rows[0].keys())
        old = {name: local_text(value) for name, value in stored["parameters"].items()}
        self._drop_name_with([old[name] for name in old if any((kept | row)[name] != old[name] for row in rows)])
        never_used = self._job["unused_parameters"]
        for name in sorted(kept.keys() & rows[0].keys() - Template(kept).names_in(argv) - set(never_used)):
            if any(row[name] != kept[name] for row in rows):
                raise InputError(
                    f"The command of job {self._job['label']} has no {{{name}}} left to fill in. "
                    f"Add the argument that takes it, as in `-- --{name} {{{name}}}`."
                )
        if kept or self._is_sweep:
            lacking = add_sweep(self.submission, [argv], [kept | row for row in rows], options.name)
        else:
            self.submission.add(argv, options.name)
            lacking = []
        first = self.submission.jobs[0]
        if stored["script"] == first["script"] and first["script"] not in first["files"]:
            raise InputError(f"The script of job {self._job['label']}, {local_text(first['script'])}, is gone.")
        sweeps.print_unused([name for name in lacking if name not in kept], options)
        return [name for name in lacking if name not in kept or name in never_used]

    def _command_and_parameters(self, typed: Collection[str]) -> tuple[list[str], dict[str, str]]:
        """Return its command with the further arguments, and its parameters as those leave them.

        `typed` are the parameters that this command line gives.
        """
        (stored,), words = self._job["jobs"], self._options.command
        argv, words = list(map(local_text, stored["argv"])), words[1:] if words[:1] == ["--"] else words
        if words[:1] == argv[:1]:
            raise InputError(
                f"--like adds to job {self._job['label']}'s command, so give only the further arguments after --, "
                f"without {words[0]}."
            )
        parameters = {name: local_text(value) for name, value in stored["parameters"].items()}
        added = AddedArguments(" ".join(words).split() if self._options.shell else words, argv, self._job["label"])
        changes = added.changes(parameters, self._job["unused_parameters"], typed)
        changed = {name: argument.value for name, argument in changes.items()}
        argv = CommandTemplate(Template(changed), argv).fill(parameters)  # its own arguments stay as they were
        if not self._options.shell:
            return added_arguments.with_arguments(argv, added.with_placeholders(changes)), parameters | changed
        if self._job["slurm"]:
            raise InputError(f"Job {self._job['label']} is an sbatch script, which is no line of shell. Drop --shell.")
        shell = shell_command("", self.submission.environment)[0]
        return added_arguments.with_shell_text(argv, " ".join(words), shell), parameters | changed

    def _drop_name_with(self, old_values: list[str]) -> None:
        """A name without its placeholders would keep the values that the new job no longer has."""
        name = self._options.name
        if "name" in self._carried and "{" not in name and any(has_value(name, value) for value in old_values):
            self._options.name = None

    def _add_standard_input(self) -> None:
        self.submission.stdin = standard_input.capture(len(self.submission.jobs), self._options.csv)
        if self.submission.stdin or "stdin" in self._unset or not (stored := self._job["stdin"]):
            return
        try:
            os.close(standard_input.reopen(stored))
        except OSError:
            raise InputError(
                f"Job {self._job['label']} read {local_text(stored['path'])}, which has since changed or gone. "
                "Redirect from it again, or add `--unset stdin`."
            ) from None
        self.submission.stdin = stored

    def _drop_output_that_would_overwrite(self) -> None:
        pattern, directory = self._options.output, self.submission.directory
        if "output" not in self._carried or "{id}" in pattern or is_device(pattern):
            return
        its_file = os.path.join(self._job["directory"], self._job["output"] or "")
        for job in self.submission.jobs:
            name = filled(to_wire(pattern), {"name": job["name"] or self._job["name"]} | job["parameters"])
            if (file := os.path.join(to_wire(directory), name)) == its_file or os.path.lexists(from_wire(file)):
                self._options.output = None
                self._notices.append(f"it would overwrite {local_text(name)}, so --output does not carry over.")
                return

    def _request(self, unused: list[str]) -> dict[str, Any]:
        submit_options = resource_request.submit_options(vars(self._options)) | {"unused_parameters": unused}
        submit_options |= {"is_sweep": True} if self._is_sweep else {}
        submit_options |= {"slurm": self._slurm_job(self._job["slurm"])} if self._job["slurm"] else {}
        request = self.submission.request() | resource_request.resources(vars(self._options))
        request["context"] |= self._job["process"]
        request["resources"]["requeue_at_reboot"] = self._job["requeue_at_reboot"]
        return request | {"options": submit_options}

    def _slurm_job(self, stored: dict[str, Any]) -> dict[str, Any]:
        """As in a retry, the script is read again and its #SBATCH options stay."""
        from gpuco.integrations.slurm.script import script_text

        options, text = self._options, stored["script_text"]
        if path := local_text(self._job["batch_script"] or ""):
            text = script_text(read_batch_script(os.path.join(self.submission.directory, path), "Put it back."), path)
        variables = stored["variables"] | ({"SLURM_JOB_NAME": to_wire(options.name)} if options.name else {})
        if options.cpus and "cpus" not in self._carried:
            count = max(1, min(round(options.cpus), len(os.sched_getaffinity(0))))
            variables |= dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), str(count))
        files = {"output": None, "error": None} if options.output else self._slurm_files(stored)
        return stored | {"script_text": text, "variables": variables, "shares_an_id": False} | files

    def _slurm_files(self, stored: dict[str, Any]) -> dict[str, str | None]:
        """Return its -o and -e, unless the new job would write over the other's."""
        own_marks = ("%j", "%J") if self._is_sweep else ("%j", "%J", "%A")
        files = {key: stored.get(key) for key in ("output", "error")}
        for key, pattern in files.items():
            if pattern and not (stored.get("appends") or is_device(pattern) or any(m in pattern for m in own_marks)):
                files[key] = f"slurm-%j.{key[:3]}"
                self._notices.append(f"it would overwrite {local_text(pattern)}, so it writes {files[key]}.")
        return files | {"output": files["output"] or "slurm-%j.out"}
