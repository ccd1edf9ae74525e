"""Makes the copy of a submission that the lab's head gets to read. It has all that a queue needs, and no secret."""

from __future__ import annotations

from dataclasses import replace

from gpuco.agent.seals.cipher import Seals
from gpuco.common.masking import Secrets
from gpuco.learn.arguments import size_variables
from gpuco.model.job import StandardInput
from gpuco.model.lab import LabUser
from gpuco.model.slurm import SlurmJob
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions


class Masker:
    def __init__(self, seals: Seals, user: LabUser, environment: dict[str, str]) -> None:
        self._seals, self._user, self._environment = seals, user, environment
        self._inherited = Secrets.of_environment(environment)

    def command(self, exact: JobCommand) -> JobCommand:
        secrets = self._secrets_of(exact)
        program, *arguments = secrets.mask_words([exact.program, *exact.arguments])
        choices = tuple(replace(each, problem=secrets.mask_text(each.problem)) for each in exact.findings.choices)
        without_terminal = exact.findings.without_terminal and secrets.mask_text(exact.findings.without_terminal)
        masked = replace(
            exact,
            argv=tuple(secrets.mask_words(exact.argv)),
            arguments=tuple(arguments),
            program=program,
            script=exact.script if exact.script in exact.files else secrets.mask_words([exact.script])[0],
            name=exact.name and secrets.mask_named("", exact.name),
            parameters={name: secrets.mask_named(name, value) for name, value in exact.parameters.items()},
            real_output=exact.real_output and secrets.mask_text(exact.real_output),
            findings=replace(exact.findings, choices=choices, without_terminal=without_terminal),
        )
        is_exact = (masked.argv, masked.parameters) == (exact.argv, exact.parameters)
        return replace(masked, digest=None if is_exact else self._digest([exact.argv, exact.parameters]))

    def context(self, exact: SubmitContext, sample: JobCommand) -> SubmitContext:
        """Of the environment it keeps the sizes, and digests by which two submissions' --env can be told apart."""
        secrets = self._secrets_of(sample)
        environment = {name: self._digest(exact.environment.get(name)) for name in exact.own_variables}
        environment |= {
            key[1:]: secrets.mask_named(key, text) for key, text in size_variables(exact.environment).items()
        }
        return replace(
            exact,
            environment=environment,
            stdin=exact.stdin and StandardInput(self._digest(exact.stdin.digest), path=exact.stdin.path),
            command_template=tuple(secrets.mask_words(exact.command_template)),
            name_template=exact.name_template and secrets.mask_named("", exact.name_template),
            places=None,
        )

    def options(self, exact: SubmitOptions, sample: JobCommand) -> SubmitOptions:
        secrets = self._secrets_of(sample)
        return replace(
            exact,
            output=exact.output and secrets.mask_text(exact.output),
            slurm=exact.slurm and _masked_slurm(exact.slurm, secrets),
            notify=None,
        )

    def _secrets_of(self, exact: JobCommand) -> Secrets:
        return self._inherited.with_those_of(exact.argv, exact.parameters, self._environment)

    def _digest(self, value: object) -> str:
        return self._seals.digest(self._user, value)


def _masked_slurm(exact: SlurmJob, secrets: Secrets) -> SlurmJob:
    variables = {name: secrets.mask_named(name, value) for name, value in exact.variables.items()}
    return replace(
        exact, script_text="", variables=variables, comment=exact.comment and secrets.mask_text(exact.comment)
    )
