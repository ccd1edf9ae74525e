"""The core's part in borrowing the card of an idle outside server."""

from dataclasses import replace

import pytest

from gpuco.model.config import Config
from gpuco.model.gpu import GpuProcess
from gpuco.model.server import Server
from gpuco.schedule import events
from gpuco.schedule.actions import FreeServer, RestoreServer
from tests.support.rig import Rig

CONFIG = Config(servers={"llm": Server("serve", "unload", "load", idle_s=100)})
LOADED = GpuProcess(77, 9000, 0, user="root", server="llm")
UNLOADED = replace(LOADED, used_mib=1500)
FREE, RESTORE = FreeServer("llm", ("u0",)), RestoreServer("llm")


def with_server(process=LOADED, for_s=120):
    rig = Rig(config=CONFIG)
    rig.show(process)
    rig.wait(for_s)
    return rig


def commands(rig):
    return [action for action in rig.actions if isinstance(action, FreeServer | RestoreServer)]


def report(rig, phase, *processes, problem=None):
    rig.show(*processes)
    rig.tick()
    rig.send(events.LoanReported("llm", phase, ("u0",), problem))
    rig.tick()


def test_the_card_is_borrowed_once_for_all_the_waiting_jobs_and_given_back_after_the_last():
    rig = with_server()
    rig.submit("hot", "hot", exclusive=True)
    rig.tick()
    assert (commands(rig), rig.why(1)) == ([FREE], {0: "waiting for the server llm to free its memory"})
    report(rig, "lent", UNLOADED)
    rig.finish(1)
    assert (commands(rig), rig.started) == ([FREE], [1, 2])
    rig.finish(2)
    assert commands(rig) == [FREE, RESTORE]


@pytest.mark.parametrize(
    ("server", "wishes"),
    [
        ({"for_s": 60}, {}),
        ({"process": replace(LOADED, utilization_pct=2)}, {}),
        ({"process": replace(LOADED, server=None)}, {}),
        ({}, {"is_service": True}),
        ({}, {"gpus": 2}),
    ],
    ids=["idle only lately", "at work", "not in the config", "for a service", "of no use"],
)
def test_a_server_that_is_left_alone(server, wishes):
    rig = with_server(**server)
    rig.submit("hot", **wishes)
    assert (commands(rig), rig.started) == ([], [])


def test_a_server_stays_if_its_users_job_fits_beside_it():
    rig = with_server(replace(LOADED, user="ada", used_mib=3000))
    rig.submit("hot", vram_mib=4000)
    assert (commands(rig), rig.started) == ([], [1])


def test_a_service_does_not_start_on_a_borrowed_card():
    rig = with_server()
    rig.submit("cool", vram_mib=1000)
    report(rig, "lent")
    assert "borrowed from the server llm" in rig.why(rig.submit("cool", is_service=True, vram_mib=1000))[0]
    rig.finish(1)
    assert (commands(rig), rig.started) == ([FREE, RESTORE], [1])


def test_no_job_starts_until_the_server_has_its_memory_back():
    rig = with_server()
    rig.submit("hot")
    report(rig, "lent")
    rig.finish(1)
    rig.submit("hot")
    report(rig, "returned")
    assert rig.why(2) == {0: "being given back to the server llm"}
    rig.show(LOADED)
    rig.wait(60)
    assert (commands(rig), rig.node.loans) == ([FREE, RESTORE], {})
    rig.wait(60)
    assert commands(rig) == [FREE, RESTORE, FREE]


def test_a_server_that_kept_its_memory_is_restored_and_spared_for_a_while():
    rig = with_server()
    rig.submit("hot")
    report(rig, "lent", LOADED)
    rig.wait(40)
    report(rig, "returned", LOADED)
    rig.wait(600)
    assert (commands(rig), rig.started) == ([FREE, RESTORE], [])


def test_a_loan_that_an_earlier_agent_began_is_given_back():
    rig = Rig(config=CONFIG)
    report(rig, "lent")
    assert commands(rig) == [RESTORE]
