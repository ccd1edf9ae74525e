"""Judges the month by what the fake machines really did. It imports nothing from gpuco."""

from datetime import datetime, timezone
from typing import NamedTuple

from tests.world.fakes import users
from tests.world.oracle import delays, lab, user_rules

HOUR_S, DAY_S = 3600.0, 86_400.0
TOLERANCE = 0.001
NEWS_REAL_S = 3.0  # from one node to the head and on to another, while nothing is wrong
RECOVERY_REAL_S = 12.0


class Account(NamedTuple):
    name: str
    true_h: float
    charged_h: float

    @property
    def error(self):
        return self.charged_h / self.true_h - 1 if self.true_h else self.charged_h


class Verdict(NamedTuple):
    facts: list
    accounts: list  # the whole lab's is the first
    at_a_limit: dict  # by key: the starts after which one more like it would have broken that limit
    problems: list

    def report(self):
        yield from self.facts
        yield "Starts that took their user to a limit: " + ", ".join(f"{n} {key}" for key, n in self.at_a_limit.items())
        yield f"\n{'GPU hours of':20}{'true':>10}{'charged':>10}{'error':>10}"
        yield from (f"{a.name:20}{a.true_h:10.2f}{a.charged_h:10.2f}{a.error:10.4%}" for a in self.accounts)
        yield from (f"FAILED: {problem}" for problem in self.problems)
        yield "" if self.problems else "\nNo rule was broken."


def verdict_on(month):
    world, stats = month.world, month.ask("stats --cluster")
    accounts = list(_accounts(world, stats))
    troubles = [span for node in world.nodes.values() for span in node.troubles.of("head", "network", "agent")]
    delay = delays.Delay(troubles, RECOVERY_REAL_S * world.speed)
    problems = [f"{run} {problem}" for run in world.runs for problem in _rules_broken(world, run, delay)]
    problems += (f"the account of {a.name} is off by {a.error:.3%}" for a in accounts if abs(a.error) > TOLERANCE)
    at_work = {run.user for run in world.living_runs}
    stuck = (view for view in month.ask("queue --cluster") if view["user"] not in at_work)
    problems += (f"job {view['id']} is still {view['state']}: {view['reason']}" for view in stuck)
    problems += lab.ledgers_agree(world.oracle.told)
    (total,), counts = stats["node"], month.counts
    faults = {key[1]: count for key, count in sorted(counts.items(), key=str) if key[0] == "fault"}
    facts = [
        f"{world.now / DAY_S:.1f} days: {len(world.runs):,} runs of {len({run.user for run in world.runs})} users, "
        f"with the cards in use {total['utilization']:.0%} of the time.",
        "Submissions: " + ", ".join(f"{count} {key}" for key, count in counts.items() if isinstance(key, str)),
        f"{sum(faults.values())} faults: " + ", ".join(f"{count} times {name}" for name, count in faults.items()),
        f"{sum(run.has_shared for run in world.runs)} runs shared. Budgets ran out {_budgets_spent(world)} times.",
    ]
    holds = list(_holds(world))
    facts.append(f"{len(holds)} parts held cards and never ran, for {lab.true_use_s(holds) / HOUR_S:.2f} GPU hours.")
    late = sum(any(_spent(world, run, run.launched_at)) for run in world.runs if run.cards and _must_wait(world, run))
    facts.append(f"{late} runs were launched past a budget before the news of it had come.")
    return Verdict(facts, accounts, _at_a_limit(world), problems)


def _accounts(world, stats):
    uses = [*world.runs, *_holds(world)]
    yield Account("the lab", lab.true_use_s(uses) / HOUR_S, stats["node"][0]["gpu_hours"])
    for table, name_of in (("project", _project_of), ("user", lambda run: run.user)):
        charged_h = {row[table]: row["gpu_hours"] for row in stats[table] if row[table]}
        for name in sorted({*charged_h, *filter(None, map(name_of, uses))}):
            true_s = lab.true_use_s(run for run in uses if name_of(run) == name)
            yield Account(f"{table} {name}", true_s / HOUR_S, charged_h.get(name, 0.0))


class Hold(NamedTuple):
    """Cards that a supervisor held for a part of a job across nodes, whose start was then called off."""

    user: str
    group: str
    machine: object
    cards: tuple
    launched_at: float
    last_alive_at: float


def _holds(world):
    """The manual charges them, as it does the time for which a part that then ran had held its cards."""
    for machine in world.nodes.values():
        for each in (each for each in machine.supervisors if each.run_id and each.cards and not each.run):
            user = users.by_uid(each.process.uid).pw_name
            yield Hold(user, users.GROUP_OF[user], machine, each.cards, each.launched_at, each.ended_at or world.now)


def _rules_broken(world, run, delay):
    """A change of the config, and use on another node, take as long to arrive as the faults make them."""
    heard_until = delay.earliest_unheard(run.launched_at, NEWS_REAL_S * world.speed)
    configs = [world.node.config_at(at) for at in (heard_until, run.launched_at)]
    yield from (f"takes {run.user} over {key}" for key in _limits_passed(world, run, lab.beside(run, world.runs)))
    if all(user_rules.rule(config, run.user, "barred", False) for config in configs):
        yield f"was launched although {run.user} is barred"
    if run.cards and _must_wait(world, run):
        yield from (f"was launched although {name} had no hours left" for name in _spent(world, run, heard_until))


def _must_wait(world, run):
    return world.node.config_at(run.launched_at)["accounts"]["over_budget"] == "wait"


def _limits_passed(world, run, others):
    def declared(each, field):
        return each.behaviour.ram if field == "ram_mib" else each.behaviour.cores

    return lab.limits_passed(run, others, lambda key: user_rules.rule(world.node.config, run.user, key), declared)


def _spent(world, run, until):
    """Yield the run's accounts that had used more than their budgets for that month by then."""
    config, project, since = world.node.config, _project_of(run), _month_start(world, run.launched_at)
    budgets_h = {run.user: user_rules.rule(config, run.user, "monthly_gpu_hours")}
    budgets_h[project] = config["projects"].get(project, {}).get("monthly_gpu_hours")
    for name, budget_h in budgets_h.items():
        its = (each for each in world.runs if name in (each.user, _project_of(each)))
        if budget_h and lab.true_use_s(its, since, until) > budget_h * HOUR_S * (1 + TOLERANCE):
            yield name


def _budgets_spent(world):
    runs = (run for run in world.runs if run.cards)
    ends = ((run, _month_start(world, run.launched_at)) for run in runs)
    return len({(name, since) for run, since in ends for name in _spent(world, run, run.last_alive_at)})


def _at_a_limit(world):
    counts = dict.fromkeys(("max_gpus", "max_running", "max_ram_mib", "max_cpus"), 0)
    for run in world.runs:
        twin = Twin(run.user, "another", None, run.cards, run.behaviour)
        for key in _limits_passed(world, twin, [*lab.beside(run, world.runs), run]):
            counts[key] += 1
    return counts


class Twin(NamedTuple):
    """A run that there might have been, on another machine."""

    user: str
    job: str
    machine: None
    cards: tuple
    behaviour: object


def _project_of(run):
    return run.group if run.group in ("vision", "course") else None


def _month_start(world, at):
    first = datetime.fromtimestamp(world.epoch + at, timezone.utc).replace(day=1, hour=0, minute=0, second=0)
    return first.replace(microsecond=0).timestamp() - world.epoch
