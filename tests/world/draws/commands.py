"""What users do in a seeded run. A new command is one function here, which takes the `Scenario`."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from gpuco.common.errors import GpucoError
from tests.world.draws import greed
from tests.world.draws.options import Draft
from tests.world.fakes import programs
from tests.world.oracle.secrets import SECRET
from tests.world.oracle.told import AT_WORK, ENDED, OPEN
from tests.world.workflow import Workflow

PIPELINE = """
[steps.prepare]
command = ["evaluate", "work=5", "fails={fails}"]
gpus = 0

[steps.train]
command = ["train", "work=15", "seed={{seed}}"]
params = {{ seed = "1..2" }}
needs = ["prepare"]
retries = {retries}

[steps.report]
command = "evaluate work=3"
needs = ["train"]
"""
WITH_A_SECRET = (
    "--shell -- 'HF_TOKEN={secret} {program}'",
    "-- {program} --api-key {secret}",
    "--env MODEL_URL=https://ada:{secret}@host/gpt2 -- {program}",
    "--env MY_TOKEN={secret} -- {program} {secret}",
    "--param token={secret},none --name run-{{token}} -- {program} t={{token}}",
)


class Entry(NamedTuple):
    weight: float
    act: Callable


COMMANDS = {}


def entry(table, weight):
    def add(act):
        table[act.__name__] = Entry(weight, act)
        return act

    return add


@entry(COMMANDS, 4)
def submit(scenario, forced=None):
    dice, world = scenario.dice, scenario.world
    is_for_cluster = bool(world.head) and dice.chance(0.75)
    user = scenario.cluster_user() if is_for_cluster else scenario.some_user()
    draft = Draft(dice, world, user, scenario.is_admin(user), is_for_cluster)
    if scenario.gpuco(draft.draw(forced), user).status in (0, 124):  # the second is of --wait --timeout
        for flag in draft.options:
            dice.count("option", flag)


@entry(COMMANDS, 1)
def submit_urgent(scenario):
    """A short job that others are pre-empted for."""
    dice = scenario.dice
    vram, work_s = dice.pick(1000, 2000, 8000), dice.pick(5, 10, 30)
    options = dice.pick(f"--vram {vram}M", f"--vram {vram}M --time 50s", "--suspendable", "")
    victims = scenario.preemptible_runs()
    options += f" --on {dice.choice(victims).cards[0]}" if victims else dice.pick("", " --gpus 2")
    line = f"submit --priority 9 {options} -- evaluate work={work_s} vram={vram}"
    scenario.gpuco(line, scenario.world.node.agent_user)


@entry(COMMANDS, 1)
def submit_a_pair(scenario):
    """A job that can make way, and once it works, one that it must make way for."""
    pick, world = scenario.dice.pick, scenario.world
    way = pick("--suspendable", "--suspendable", "--suspendable --checkpoint USR1", "--preemptible --vram 2G")
    limit, driver = pick("", "--time 40s"), pick(*[""] * 6, "is-missing", "is-missing", "refuses", "cannot-restore")
    program = f"{pick(*programs.NAMES)} work=45 prints=0 saves=USR1 driver={driver}"
    ids = scenario.gpuco(f"submit --priority 5 --estimate 1h {way} {limit} -- {program}", world.node.agent_user).ids
    if ids and world.timeline.run(20.0, until=lambda: any(run.done_s > 5 for run in world.runs_of(ids[0]))):
        submit_urgent(scenario)


@entry(COMMANDS, 1)
def submit_a_service_and_its_clients(scenario):
    pick, user = scenario.dice.pick, scenario.some_user()
    way = pick("--gpus 0", "--gpus 0 --retries 1", "--gpus 0 --time 30s --requeue-at-limit", "--vram 2G --suspendable")
    line = f"submit --service {way} -- serve work=inf load=idle listens={pick(0, 5, 15)}"
    for service in scenario.gpuco(line, user).ids:
        for options in ("--gpus 0 --retries 1", pick("--at +30s", "--vram 2G")):
            scenario.gpuco(f"submit --after-ready {service} {options} -- evaluate work=10 fails={pick(0, 1)}", user)


@entry(COMMANDS, 1.5)
def submit_a_notebook_and_a_job(scenario):
    """The job comes when the notebook is idle or at work, and fits beside it or does not."""
    pick, user, card = scenario.dice.pick, scenario.some_user(), scenario.emptiest_card()
    way = pick("--preemptible", "--preemptible", "--preemptible", "--checkpoint USR1", "--preemptible --retries 1", "")
    program = f"explore work=inf vram={pick(1500, 9000)} idles={pick(25, 50, 120)} saves={pick('USR1', 'TERM', '')}"
    urgency = "--priority 2" * scenario.is_admin(user)  # or it would seldom start before the faults stop
    scenario.gpuco(f"submit --service --on {card} {way} {urgency} -- {program} listens=0", user)
    options = f"--on {card} --at +{pick(10, 30, 70)}s {pick('', '--vram 4G', '--time 20s')}"
    scenario.gpuco(f"submit {options} -- {pick(*programs.NAMES)} work={pick(10, 25)} vram=4000", user)


@entry(COMMANDS, 0.9)
def submit_a_long_job_and_a_guest(scenario):
    """Neither declares its size. The guest comes about when the peak of the first may have settled."""
    pick, user, card = scenario.dice.pick, scenario.world.node.agent_user, scenario.emptiest_card()
    growth = pick("", "", "creeps=2000", "grows=1000", "grows=9000")
    scenario.gpuco(f"submit --on {card} --priority 2 -- pretrain work=150 load=light vram=1500 {growth}", user)
    guest = f"{pick(*programs.NAMES)} work=10 load=light vram=4000"
    scenario.gpuco(f"submit --on {card} --at +100s --class light -- {guest}", user)


@entry(COMMANDS, 0.6)
def submit_two_that_slow_each_other(scenario):
    """Both say that they are light and short, which need not be true."""
    pick, user, card = scenario.dice.pick, scenario.some_user(), scenario.emptiest_card()
    for _ in range(2):
        limit = pick("--time 30s", "--time 30s", "--time 30s --checkpoint USR1", "")
        program = f"{pick(*programs.NAMES)} work={pick(20, 45)} load={pick('compute', 'memory')} saves=USR1 prints=0"
        scenario.gpuco(f"submit --on {card} --vram 2G --class light --estimate 3s {limit} -- {program}", user)


@entry(COMMANDS, 0.7)
def submit_beside_an_outside_notebook(scenario):
    """The notebook is most often the user's own. It may wake before the job has started, or under it."""
    pick, user = scenario.dice.pick, scenario.some_user()
    if (card := scenario.world.node.cards[scenario.emptiest_card()]).outside:
        return
    card.start_outside_process(pick(user, user, user, "eve"), pick(1500, 5000), "idle")
    scenario.later(lambda: card.set_outside_load("compute"), 30.0, 75.0, 100.0)
    scenario.later(card.end_outside_process, 110.0)
    options = pick(*[f"--on {card.index} {each}" for each in ("", "--vram 2G", "--vram 2G --time 30s")], "--gpus all")
    scenario.gpuco(f"submit {options} -- {pick(*programs.NAMES)} work=25 grows={pick(0, 0, 7000)}", user)


@entry(COMMANDS, 0.6)
def submit_a_secret(scenario):
    dice, world = scenario.dice, scenario.world
    is_for_cluster = bool(world.head) and dice.chance(0.75)
    where = dice.pick("--cluster", "--cluster --nodes 2") if is_for_cluster else ""
    program = f"{dice.pick(*programs.NAMES)} work={dice.pick(5, 15)} exit={dice.pick(0, 0, 1)}"
    line = dice.pick(*WITH_A_SECRET).format(program=program, secret=f"{SECRET}{dice.pick(1, 2, 3)}")
    scenario.gpuco(
        f"submit {where} --notify tell-me {line}", scenario.cluster_user() if where else scenario.some_user()
    )


@entry(COMMANDS, 0.5)
def submit_twice_with_a_key(scenario):
    dice, world = scenario.dice, scenario.world
    where = "--cluster" if world.head and dice.chance(0.75) else ""
    user = scenario.cluster_user() if where else scenario.some_user()
    line = f"submit {where} --key run{len(world.oracle.told.commands)} -- evaluate work={dice.pick(5, 15)}"
    world.gpuco(line, user, status=None)
    world.run_for(dice.pick(0.0, 2.0, 15.0))
    dice.pick(lambda: None, lambda: None, world.repository.edit)()
    scenario.gpuco(line, user)


@entry(COMMANDS, 0.4)
def submit_more_than_a_budget(scenario):
    dice, world = scenario.dice, scenario.world
    where = "--cluster" if world.head and dice.chance(0.75) else ""
    line = f"submit {where} --max-gpu-hours 0.004 --max-running 2 --array 1-5 -- tune work=10 seed={{i}}"
    scenario.gpuco(line, scenario.cluster_user() if where else scenario.some_user())


@entry(COMMANDS, 1.2)
def submit_greedily(scenario):
    scenario.dice.choice(greed.TRICKS)(scenario)


@entry(COMMANDS, 0.3)
def edit_a_budget(scenario):
    change = scenario.dice.pick("--max-gpu-hours 0.05", "--max-gpu-hours 0.001", "--unset max-gpu-hours")
    scenario.on_a_job(f"edit {change}", *scenario.dice.pick(("held",), OPEN))


@entry(COMMANDS, 0.4)
def wait_a_little(scenario):
    pick = scenario.dice.pick
    form = pick("", "--brief", "--fields id,state")
    scenario.on_a_job(f"wait --timeout {pick(0, 2)} {pick('', '--any')} {form}", *OPEN, *ENDED)


@entry(COMMANDS, 0.4)
def pipeline(scenario):
    dice, world = scenario.dice, scenario.world
    (world.folder / "work/flow.toml").write_text(PIPELINE.format(fails=dice.pick(0, 0, 1), retries=dice.pick(0, 1)))
    action = dice.pick("run --no-wait", "run --no-wait", "run --no-wait --resume", "cancel", "show")
    scenario.gpuco(f"pipeline {action} flow.toml {'--cluster' * bool(world.head)}", "ada")


@entry(COMMANDS, 0.3)
def run_a_workflow(scenario):
    workflow = Workflow(scenario.world, scenario.some_user())
    if scenario.world.node.agent.answers:
        with contextlib.suppress(GpucoError):
            workflow.submit(2, work_s=scenario.dice.pick(10, 60))
    scenario.later(workflow.kill)


@entry(COMMANDS, 2)
def cancel(scenario):
    scenario.on_a_job(f"cancel {scenario.dice.pick('', '', '--grace 0s', '--grace 25s')}", *OPEN)


@entry(COMMANDS, 0.1)
def cancel_all(scenario):
    scenario.gpuco("cancel --all", scenario.some_user())


@entry(COMMANDS, 1.5)
def edit(scenario):
    running = ("--time 30s", "--time 90s", "--time 200s", "--priority -4", "--estimate 10s", "--unset time")
    waiting = ("--front", "--gpus 2", "--gpus 1 --on 0", "--retries 1", "--at +15s", "--exclusive", "--max-running 1")
    if scenario.dice.chance(0.6):
        scenario.on_a_job(f"edit {scenario.dice.choice(running)}", *AT_WORK)
    else:
        scenario.on_a_job(f"edit {scenario.dice.choice(running + waiting)}", "queued", "held", "failed")


@entry(COMMANDS, 0.6)
def edit_to_the_current_code(scenario):
    scenario.on_a_job("edit --current-code", *scenario.dice.pick(("queued", "held", "failed"), ("held",), OPEN))


@entry(COMMANDS, 0.6)
def hold(scenario):
    scenario.on_a_job("hold", "queued")


@entry(COMMANDS, 0.6)
def release(scenario):
    scenario.on_a_job("release", "held")


@entry(COMMANDS, 1)
def retry(scenario):
    pick = scenario.dice.pick
    scenario.on_a_job(f"retry {pick('', '', '--failed', '--done')} {pick('', '', '--same-code')}", *ENDED)


@entry(COMMANDS, 0.5)
def clean(scenario):
    scenario.on_a_job("clean", *ENDED)


@entry(COMMANDS, 0.4)
def drain(scenario):
    scenario.admin(f"drain {scenario.dice.pick('', '0', '1', '--release-driver')}")


@entry(COMMANDS, 0.8)
def resume(scenario):
    scenario.admin(f"resume {scenario.dice.pick('', '', '0', '1 --reset-cooling')}")


@entry(COMMANDS, 1.2)
def reserve(scenario):
    pick = scenario.dice.pick
    holder = pick("--maintenance", "--maintenance", "--user bob", "--group speech")
    times = f"--from {pick('now', '+10s', '+40s', '+100s')} --for {pick('15s', '40s', '80s')}"
    kind = pick("--end-jobs", "--end-jobs", "--end-jobs --weekly", "")
    scenario.admin(f"reserve {pick('', '0', '1')} {holder} {times} {kind}")


@entry(COMMANDS, 1.5)
def reserve_and_cancel(scenario):
    """Give a job that is slow to end both reasons to, in either order."""
    dice, node = scenario.dice, scenario.world.node
    if runs := [run for run in node.living_runs if run.cards and (run.behaviour.ignores or run.behaviour.saves)]:
        run = dice.choice(runs)
        reserve = f"reserve {run.cards[0]} --maintenance --for 15s --end-jobs", node.agent_user
        cancel = f"cancel {run.job} {dice.pick('', '--grace 25s')}", run.user
        for line, user in dice.sample([reserve, cancel], 2):
            scenario.gpuco(line, user)


@entry(COMMANDS, 0.2)
def remove_reservation(scenario):
    scenario.admin(f"reserve --remove {scenario.dice.pick(1, 2)}")


@entry(COMMANDS, 0.3)
def policy(scenario):
    scenario.admin(f"policy {scenario.dice.pick('balanced', 'cool', 'efficient', 'fifo', 'throughput')}")


@entry(COMMANDS, 1)
def inspect(scenario):
    """These change nothing, but must not fail."""
    if scenario.dice.chance(0.5):
        results = f"results {scenario.dice.pick('', '--csv', '--best loss:min --json', '--history')}"
        scenario.on_a_job(scenario.dice.pick("why --json", "show", results), *OPEN, *ENDED)
    else:
        verb = scenario.dice.pick("queue", "plan", "gpus", "history", "stats", "why", "profiles", "profiles export")
        scenario.gpuco(f"{verb} --json", scenario.some_user())


@entry(COMMANDS, 0.3)
def status(scenario):
    scenario.gpuco(f"status {scenario.dice.pick('', '--json', '--since 1m')}", scenario.some_user())
