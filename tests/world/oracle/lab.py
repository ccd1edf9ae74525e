"""A lab's rules hold across all its nodes, and its ledger has what theirs have."""

import contextlib
import math
import sqlite3
from collections import Counter

from tests.world.oracle import delays, user_rules

SUMS = "SELECT user, sum(gpu_s) FROM ledger GROUP BY user HAVING sum(gpu_s)"


def beside(run, runs):
    """Return the user's other runs that had been launched by then and were still alive, on any node."""
    own = (each for each in runs if each.user == run.user and each.local_job != run.local_job)
    return [each for each in own if each.launched_at <= run.launched_at < each.last_alive_at]


def limits_passed(run, others, most, declared):
    """Yield each key whose limit the launch breaks. `most` takes a key, and `declared` a run and a field."""
    if len({each.job for each in others} - {run.job}) >= most("max_running"):
        yield "max_running"
    held, own = ({(each.machine, index) for each in runs for index in each.cards} for runs in (others, [run]))
    if own - held and len(held | own) > most("max_gpus"):
        yield "max_gpus"
    for key, field in (("max_ram_mib", "ram_mib"), ("max_cpus", "cpus")):
        if sum(declared(each, field) for each in (*others, run)) > most(key):
            yield key


def within_the_labs_limits(told, run):
    """A limit counts as the most lenient that it has been, since a job may be placed long before its launch."""
    world = told.world
    if not world.is_lab:
        return

    def most(key):
        return max(user_rules.rule(config, run.user, key) for at, config in world.node.configs if at <= run.launched_at)

    def declared(each, field):
        requests = told.jobs[each.local_job].requests_during(each.launched_at, run.launched_at)
        return min(request[field] or 0 for request in requests)

    known = (each for each in beside(run, world.runs) if told.has_seen(each))
    others = [each for each in known if not _may_be_given_up(told, each, run)]
    if not _may_be_given_up(told, run, run):
        yield from (f"takes {run.user} over {key} in the lab" for key in limits_passed(run, others, most, declared))


def _may_be_given_up(told, run, new_run):
    """The head stops counting a lost part, and a job that it has moved, though they may still run."""
    job = told.jobs[run.job]
    can_be_left = not job.machine and (job.is_gang or job.may_have("--move-after"))
    return can_be_left and delays.in_cluster(told.world, []).troubled_s(0.0, new_run.launched_at) > 0


def ledgers_agree(told):
    if told.world.is_lab:
        on_nodes = sum((_charged_s(machine.home.database) for machine in told.world.nodes.values()), Counter())
        on_head = _charged_s(told.world.head.own_home.database)
        for user in on_nodes | on_head:
            if not math.isclose(on_nodes[user], on_head[user]):
                yield f"the nodes have charged {user} {on_nodes[user]:.1f} s, and the lab {on_head[user]:.1f} s"


def _charged_s(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return Counter(dict(database.execute(SUMS)))


def true_use_s(runs, since=0.0, until=math.inf):
    """Return for how long these runs have held cards. A card that several of them share counts once."""
    total_s, free_from = 0.0, {}
    for run in sorted(runs, key=lambda run: run.launched_at):
        for card in ((run.machine, index) for index in run.cards):
            start, end = max(run.launched_at, free_from.get(card, since)), min(run.last_alive_at, until)
            if end > start:
                total_s, free_from[card] = total_s + end - start, end
    return total_s
