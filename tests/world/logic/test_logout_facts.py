"""What the agent tells a client that is to make its jobs survive a logout."""

import os

from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.protocol import requests


def facts(world, user):
    with world.logged_in(user):
        return call(Home(), requests.LOGOUT)


def test_it_names_the_supervisors_that_it_has_adopted_and_follows_its_config(world):
    world.start(system=False)
    run = world.run_of(world.submit("-- train work=900"))
    world.restart_agent()
    world.run_for(10)
    assert facts(world, "ada") == {"may_prevent": True, "pids": [os.getpid(), run.supervisor.process.pid]}
    world.reload("enable_linger = false")
    assert not facts(world, "ada")["may_prevent"]


def test_a_system_agent_gives_its_users_nothing_to_move(world):
    world.start()
    world.run_of(world.submit("-- train work=900", user="bob"))
    assert facts(world, "bob")["pids"] == []
