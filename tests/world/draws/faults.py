"""What goes wrong in a seeded run. A new fault is one function here, which takes the `Scenario`.

It returns False if it could not happen now. If it lasts, it gives `scenario.later` the call that ends it.
"""

from gpuco.model.gpu import Health, Link
from tests.world.draws.commands import entry
from tests.world.fakes.cards import HEALTHY

FAULTS = {}
AIMED = (  # at an attempt that has just entered a phase
    "agent_crashes",
    "supervisor_is_killed",
    "supervisor_is_killed",
    "supervisor_stalls",
    "program_is_killed",
    "supervisor_and_program_are_killed",
    "supervisor_and_program_are_killed",
)
AIMED_AT_A_START = {"preparing": "supervisor_is_killed_at_a_start", "holding": "supervisor_is_killed_as_a_gang_starts"}


@entry(FAULTS, 1.5)
def agent_crashes(scenario):
    scenario.some_node().agent.kill()


@entry(FAULTS, 1.5)
def agent_crashes_in_a_commit(scenario):
    scenario.some_node().agent.kill_at_commit(scenario.dice.pick("before", "after"), scenario.dice.pick(1, 1, 2, 3))


@entry(FAULTS, 0.5)
def agent_is_stopped(scenario):
    agent = scenario.some_node().agent
    if not agent.answers:
        return False
    agent.stop()
    return scenario.later(agent.begin)


@entry(FAULTS, 0.4)
def agent_freezes(scenario):
    agent = scenario.some_node().agent
    if not agent.answers:
        return False
    agent.freeze()
    return scenario.later(agent.thaw)


@entry(FAULTS, 1.5)
def supervisor_is_killed(scenario):
    return bool(supervisor := scenario.some_supervisor()) and supervisor.kill()


@entry(FAULTS, 0.5)
def supervisor_is_killed_at_a_start(scenario):
    scenario.some_node().kills_next_supervisor = scenario.dice.pick("before its fork", *["after its fork"] * 2)


@entry(FAULTS, 4)
def supervisor_is_killed_as_a_gang_starts(scenario):
    if not scenario.world.head:
        return False
    scenario.some_node().kills_next_supervisor = "after the fork of a part"
    return True


@entry(FAULTS, 1)
def supervisor_stalls(scenario):
    if not (supervisor := scenario.some_supervisor()):
        return False
    supervisor.stall(can_be_woken=scenario.dice.chance(0.5))
    return scenario.later(supervisor.wake)


@entry(FAULTS, 0.4)
def files_are_slow(scenario):
    (machine := scenario.some_node()).prepare_s, usual_s = scenario.dice.pick(3.0, 40.0), 0.02
    scenario.later(lambda: setattr(machine, "prepare_s", usual_s))


@entry(FAULTS, 1)
def code_cannot_be_served(scenario):
    scenario.some_node().refuses_next_code = True


@entry(FAULTS, 0.6)
def program_is_killed(scenario):
    supervisor = scenario.some_supervisor()
    return bool(supervisor and supervisor.run) and supervisor.run.kill()


@entry(FAULTS, 0.6)
def program_takes_the_hosts_memory(scenario):
    supervisor = scenario.some_supervisor()
    return bool(supervisor and supervisor.run and not supervisor.run.process.ended) and supervisor.guard_memory()


@entry(FAULTS, 0.3)
def supervisor_and_program_are_killed(scenario):
    if not ((supervisor := scenario.some_supervisor()) and supervisor.run):
        return False
    supervisor.kill()
    return supervisor.run.kill(with_its_children=True)


@entry(FAULTS, 0.6)
def card_is_lost(scenario):
    (card := scenario.some_card()).lose()
    scenario.later(card.recover)


@entry(FAULTS, 0.6)
def card_hangs(scenario):
    (card := scenario.some_card()).hang()
    scenario.later(card.recover)


@entry(FAULTS, 0.2)
def card_reports_an_xid(scenario):
    scenario.some_card().report_xid(*scenario.dice.pick((13, None), (48, "a double-bit memory error")))


@entry(FAULTS, 0.3)
def card_is_unwell(scenario):
    card = scenario.some_card()
    card.health = scenario.dice.pick(Health(Link(3, 4), Link(3, 16)), Health(uncorrected_errors=2))
    scenario.later(lambda: setattr(card, "health", HEALTHY))


@entry(FAULTS, 0.4)
def card_is_used_outside(scenario):
    if (card := scenario.some_card()).outside:
        return False
    card.start_outside_process(
        scenario.some_user(), scenario.dice.pick(200, 3000), scenario.dice.pick("compute", "idle")
    )
    return scenario.later(card.end_outside_process)


@entry(FAULTS, 3)
def server_command_goes_wrong(scenario):
    if not (server := scenario.some_node().server):
        return False
    command = scenario.dice.pick("free", "restore")
    server.faults[command] = scenario.dice.pick("fails", "fails late", "hangs")
    return scenario.later(lambda: server.faults.pop(command, None), 20.0, 45.0, 80.0)


@entry(FAULTS, 4)
def keeper_is_killed(scenario):
    if not (keeper := (machine := scenario.some_node()).keeper):
        return False
    if scenario.dice.chance(0.4):
        machine.agent.kill()
    return keeper.kill()


@entry(FAULTS, 2)
def keeper_stalls(scenario):
    if not (keeper := scenario.some_node().keeper):
        return False
    keeper.stall()
    return scenario.later(keeper.wake)


@entry(FAULTS, 4)
def agent_crashes_during_a_loan(scenario):
    """It comes when the server is next told to do something, or soon after."""
    if not (server := (machine := scenario.some_node()).server):
        return False
    delay_s = scenario.dice.pick(0.0, 1.0, 2.05, 2.5, 10.0)
    server.on_next_command = lambda: scenario.world.timeline.after(delay_s, scenario.unless_calm, machine.agent.kill)
    return True


@entry(FAULTS, 0.3)
def driver_cannot_restore(scenario):
    """It has been so all along, but no job that could be suspended has been there to show it."""
    machine = scenario.some_node()
    if any(each.ended_at is None or each.trial == "passed" for each in machine.supervisors):
        return False
    machine.restores = False
    return True


@entry(FAULTS, 0.2)
def limit_is_set_by_hand(scenario):
    if (card := scenario.some_card()).power_limit_is == "settable":
        card.limit_by_hand(scenario.dice.pick(171.5, 213.5))
    else:
        card.lock_by_hand(0.8 * card.loaded_clock_mhz)


@entry(FAULTS, 0.8)
def disk_fills(scenario):
    (disk := scenario.some_node().disk).fill(has_room_in_journals=scenario.dice.chance(0.7))
    scenario.later(disk.make_room)


@entry(FAULTS, 0.8)
def config_is_reloaded(scenario):
    return scenario.reload(scenario.some_node(), *scenario.draw_settings())


@entry(FAULTS, 0.25)
def machine_reboots(scenario):
    scenario.some_node().reboot()


@entry(FAULTS, 5)
def messages_are_lost_and_late(scenario):
    if not scenario.world.head:
        return False
    (channel := scenario.some_node().channel).disturb(scenario.dice.pick(0.1, 0.3, 0.3))
    return scenario.later(channel.mend)


@entry(FAULTS, 1.5)
def link_is_cut(scenario):
    if not scenario.world.head:
        return False
    (channel := scenario.some_node().channel).cut()
    return scenario.later(channel.mend)


@entry(FAULTS, 4)
def node_is_cut_off_from_the_others(scenario):
    """It submits a job across nodes with a retry, and waits for a part to run. Most often the head loses it too."""
    world, dice = scenario.world, scenario.dice
    if not world.head:
        return False
    lasts_s, cuts_the_link = dice.pick(5.0, 45.0, 120.0, 300.0), dice.chance(0.7)

    def strike():
        if not (parts := [run for run in world.living_runs if run.supervisor.run_id and run.running_s() > 2]):
            world.timeline.after(3.0, scenario.unless_calm, strike)
            return
        world.datagrams.cut_off(machine := parts[-1].machine)
        scenario.later(lambda: world.datagrams.mend(machine), lasts_s)
        if cuts_the_link:
            machine.channel.cut()
            scenario.later(machine.channel.mend, lasts_s)

    scenario.gpuco(
        f"submit --nodes 2 --retries 1 -- train work=100{dice.pick('', ' ignores=TERM')}", scenario.cluster_user()
    )
    return strike()


@entry(FAULTS, 2)
def head_crashes(scenario):
    return bool(head := scenario.world.head) and head.kill()


@entry(FAULTS, 1)
def head_crashes_in_a_commit(scenario):
    when = scenario.dice.pick("before", "after")
    return bool(head := scenario.world.head) and head.kill_at_commit(when, scenario.dice.pick(1, 2, 3, 5))
