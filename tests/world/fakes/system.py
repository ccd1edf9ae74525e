"""Puts a world in the place of the operating system, wherever gpuco reaches that without a port."""

import asyncio
import builtins
import contextlib
import functools
import grp
import logging
import math
import os
import pwd
import random
import socket
import sqlite3
import sys
import time
import types
from unittest import mock

import psutil

from gpuco.agent import main
from gpuco.agent.gpus import requests
from gpuco.attempt.phases import Status
from gpuco.client import autostart, connection, folder_identity, logind, standard_input, submission
from gpuco.client.snapshot import signatures
from gpuco.cluster import head, host, pack_exchange
from gpuco.common.users import user_name
from gpuco.server import listener
from tests.world.fakes import ports, users
from tests.world.fakes.disk import Database
from tests.world.fakes.sockets import Socket
from tests.world.fakes.threads import Threads
from tests.world.fakes.timeline import EPOCH

CPUS, RAM_BYTES = 16, 64 << 30


@contextlib.contextmanager
def replaced_by(world):
    environment = {"PATH": f"{world.folder}/bin:{os.defpath}", "HOME": str(world.folder), "TZ": "UTC"}
    replacements = (*_ports(), *_time(world), *_users(world), *_sockets(world), *_host(world), *_watchers(world))
    with contextlib.ExitStack() as undo:
        for cleanup in (time.tzset, user_name.cache_clear, functools.partial(os.chdir, os.getcwd())):
            undo.callback(cleanup)
        undo.callback(random.setstate, random.getstate())
        undo.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        for owner, name, value in replacements:
            undo.enter_context(mock.patch.object(owner, name, value, create=name == "open"))
        os.chdir(world.folder / "work")
        time.tzset()
        user_name.cache_clear()
        random.seed(world.seed)
        yield


def _loop():
    return asyncio._get_running_loop()


def _ports():
    yield main, "real_agent_ports", lambda home, config, store, *_: ports.agent_ports(_loop(), store)
    yield head, "real_ports", lambda home, store, *_, **__: ports.queue_ports(_loop(), store)


def _time(world):
    """A client reads the clocks itself. It is on the first node."""
    yield time, "time", lambda: EPOCH + world.now / world.speed
    yield folder_identity, "booted_at_ms", lambda: 0
    yield time, "monotonic", lambda: world.now / world.speed
    yield time, "sleep", lambda seconds: world.timeline.run(seconds * world.speed)
    yield from ((signatures, name, math.inf) for name in ("TICK_S", "COARSE_TICK_S"))  # files have real times
    tokens = random.Random(world.seed)
    yield os, "urandom", tokens.randbytes
    yield random, "_urandom", tokens.randbytes


def _users(world):
    def uid():
        return _loop().uid if _loop() else world.uid

    yield from ((os, name, uid) for name in ("getuid", "geteuid"))
    yield from ((os, name, lambda *_, **__: None) for name in ("chown", "fchown"))
    yield os, "getgrouplist", users.groups_of
    yield pwd, "getpwuid", users.by_uid
    yield pwd, "getpwnam", users.by_name
    yield grp, "getgrgid", users.group_by_gid
    yield grp, "getgrnam", users.group_by_name


def _sockets(world):
    def client_socket(*_):
        world.client_sockets.append(Socket(world.sockets, world.uid))
        return world.client_sockets[-1]

    yield connection, "_socket", types.SimpleNamespace(**vars(socket) | {"socket": client_socket})
    yield listener, "socket", types.SimpleNamespace(**vars(socket) | {"socket": lambda _: Socket(world.sockets, 0)})
    yield listener, "has_hung_up", lambda end: end.peer.is_closed


def _host(world):
    def connect(path, connect=sqlite3.connect, **options):
        is_services = _loop() and not options.get("uri")
        return connect(path, factory=Database).attach(_loop()) if is_services else connect(path, **options)

    def open_but_for_the_environment(path, *arguments):
        if path == "/proc/self/environ":
            raise FileNotFoundError
        return builtins.open(path, *arguments)

    def start_agent(home, options):
        next(each for each in world.nodes.values() if each.home.socket == home.socket).agent.start()
        return os.getpid()

    yield sqlite3, "connect", connect
    yield submission, "open", open_but_for_the_environment
    yield standard_input, "capture", lambda *_: None  # that of the tests is not for their jobs
    yield autostart, "_start", start_agent
    yield logind, "_properties", lambda *user: {}
    yield requests, "mps_daemon_runs", lambda environment: world.has_mps
    for module in (host, pack_exchange):
        yield module, "run_in_thread", lambda call: Threads(_loop(), world.timeline).run(call)
    yield os, "sched_getaffinity", lambda pid: set(range(CPUS))
    memory = types.SimpleNamespace(total=RAM_BYTES, available=RAM_BYTES // 2)
    yield psutil, "virtual_memory", lambda: memory


def _watchers(world):
    """These change nothing. They note gpuco's log, and the phases that `Control` enters."""

    def entering(status, phase, *rest, entering=Status.entering):
        if sys._getframe(1).f_globals["__name__"] == "gpuco.attempt.signals":
            world.transitions[status.phase, phase] += 1
        return entering(status, phase, *rest)

    class Log(logging.Handler):
        def emit(self, record):
            if _loop() and _loop().is_alive and record.levelno >= logging.WARNING:
                world.timeline.note(f"{_loop().service.machine.name}: log: {record.getMessage()}")
                world.errors += [record.exc_info[1]] if record.exc_info else []

    yield Status, "entering", entering
    yield logging.getLogger("gpuco"), "handlers", [Log()]
    yield logging.getLogger("gpuco"), "propagate", False
