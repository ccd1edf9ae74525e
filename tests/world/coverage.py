"""What the seeds must reach between them, as the product itself lists it."""

import dataclasses
import math
import typing

from gpuco.attempt.phases import TRANSITIONS
from gpuco.client.option_table import taken_by
from gpuco.model.config import Config
from gpuco.model.policy import Policy
from tests.world.draws import rules
from tests.world.draws.commands import COMMANDS
from tests.world.draws.faults import FAULTS
from tests.world.fakes import cluster
from tests.world.oracle import endings, limits, turns

SHARES = (
    *(f"a job joins another on {evidence}" for evidence in ("a declared size", "earlier runs", "its own peak")),
    "a job of unknown size joins another",
    "a job joins its user's outside process",
    "a job outlives its limit after sharing",
    "a service makes way and returns",
    "a job borrows a server's card",
)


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
        "share": SHARES,
        "message": cluster.FAULTS,
        "transition": [f"{old} -> {new}" for old, following in TRANSITIONS.items() for new in following],
    }
    return [(topic, name) for topic, names in wanted.items() for name in sorted(names) if not counts[topic, name]]


def shares_in(told):
    """Yield one of SHARES each time that it really happened."""
    for run in filter(told.has_seen, told.world.runs):
        at, server = run.launched_at, run.machine.server
        for other in limits.runs_joined_by(told, run):
            yield f"a job joins another on {limits.evidence_of_size(told, other, at)}"
            if not limits.evidence_of_size(told, run, at):
                yield "a job of unknown size joins another"
        if any(each.user == run.user for each in limits.outsiders_joined_by(run)):
            yield "a job joins its user's outside process"
        limit_s = told.jobs[run.local_job].view["request"]["time_limit_s"] or math.inf
        if run.running_s(run.first_ending_at) > limit_s + 3 and turns.least_extension_s(told, run, told.now) > 3:
            yield "a job outlives its limit after sharing"
        if endings.has_made_way(told, run) and told.world.runs_of(run.job)[-1] is not run:
            yield "a service makes way and returns"
        commands = [each for each in server.commands if each.began_at < at] if server else []
        if commands and commands[-1].frees and server.index in run.cards:
            yield "a job borrows a server's card"


def _keys_of(table):
    for name, kind in typing.get_type_hints(table).items():
        if typing.get_origin(kind) is dict and dataclasses.is_dataclass(typing.get_args(kind)[1]):
            name, kind = f"{name}.*", typing.get_args(kind)[1]
        yield from (f"{name}.{key}" for key in _keys_of(kind)) if dataclasses.is_dataclass(kind) else [name]
