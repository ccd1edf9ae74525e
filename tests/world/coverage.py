"""What the seeds must reach between them, as the product itself lists it."""

import dataclasses
import typing

from gpuco.attempt.phases import TRANSITIONS
from gpuco.client.option_table import taken_by
from gpuco.model.config import Config
from gpuco.model.policy import Policy
from tests.world.draws import rules
from tests.world.draws.commands import COMMANDS
from tests.world.draws.faults import FAULTS
from tests.world.fakes import cluster


def options_of_submit():
    return {option.flag for option in taken_by("submit").values()}


def config_keys():
    return {key for key in _keys_of(Config) if key.partition(".")[0] not in rules.NEVER_DRAWN}


def policy_keys():
    return set(_keys_of(Policy))


def missed(counts):
    """Return each topic and name that should have been counted, and was not."""
    wanted = {
        "option": options_of_submit(),
        "config": config_keys(),
        "policy": policy_keys(),
        "command": COMMANDS,
        "fault": FAULTS,
        "message": cluster.FAULTS,
        "transition": [f"{old} -> {new}" for old, following in TRANSITIONS.items() for new in following],
    }
    return [(topic, name) for topic, names in wanted.items() for name in sorted(names) if not counts[topic, name]]


def _keys_of(table):
    for name, kind in typing.get_type_hints(table).items():
        if typing.get_origin(kind) is dict and dataclasses.is_dataclass(typing.get_args(kind)[1]):
            name, kind = f"{name}.*", typing.get_args(kind)[1]
        yield from (f"{name}.{key}" for key in _keys_of(kind)) if dataclasses.is_dataclass(kind) else [name]
