"""The secrets of a stored job. Only its command and its environment may hold them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from gpuco.common.masking import Secrets
from gpuco.model.job import Command, MaskedCommand


def secrets_of(command: Command, environment: Mapping[str, str]) -> Secrets:
    return Secrets.of_environment(environment).with_those_of(command.argv, command.parameters, environment)


def masked_command(
    argv: Sequence[str], parameters: Mapping[str, str], output: str | None, secrets: Secrets
) -> MaskedCommand | None:
    """Return these parts of a command with their secrets masked, or None if they have none."""
    values = {name: secrets.mask_named(name, value) for name, value in parameters.items()}
    masked = tuple(secrets.mask_words(argv)), values, output and secrets.mask_text(output)
    return None if masked == (tuple(argv), parameters, output) else MaskedCommand(*masked)


def view_to_store(view: Mapping[str, object]) -> str:
    """Return a node's view of a cluster's job as JSON. It outlasts the job, so it is stored without the command."""
    return json.dumps({key: value for key, value in view.items() if key not in ("command", "parameters")})
