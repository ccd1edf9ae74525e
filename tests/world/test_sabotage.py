"""The seeds find faults that are put into gpuco on purpose."""

import re

import pytest

from gpuco.attempt import phases, verdict
from gpuco.common.masking import Secrets
from gpuco.learn import command_kind
from gpuco.queue.handlers import retry
from gpuco.queue.store.code import CodeRecords
from tests.world import seeds
from tests.world.fakes.disk import Database

SEEDS = 200
pytestmark = pytest.mark.timeout(900)  # a search may take dozens of seeds


def _first_violation(pattern, likely=0):
    """Run the seeds until the oracle complains in these words. The `likely` one comes first, only to save time."""
    for seed in dict.fromkeys((likely, *range(SEEDS))):
        result = seeds.run(seed)
        if result.is_violation and re.search(pattern, result.problem):
            print(result.report())
            return result
    pytest.fail(f"none of {SEEDS} seeds noticed")


def test_a_pause_that_counts_against_the_limit_is_found(monkeypatch):
    monkeypatch.setattr(phases, "AT_WORK", (*phases.AT_WORK, "paused"))
    result = _first_violation("of work, for no reason", likely=9)
    assert f"SEED={result.seed}" in result.report()


def test_one_commit_that_is_dropped_is_found(monkeypatch):
    """It is the first that records a start."""
    execute, commit = Database.execute, Database.commit

    def watch(database, sql, parameters=()):
        database.has_start = getattr(database, "has_start", False) or "INTO attempts" in sql
        return execute(database, sql, parameters)

    def drop_one(database):
        machine = database.service.machine
        if getattr(database, "has_start", False) and not hasattr(machine, "has_dropped_one"):
            machine.has_dropped_one = True
            return database.rollback()
        return commit(database)

    monkeypatch.setattr(Database, "execute", watch)
    monkeypatch.setattr(Database, "commit", drop_one)
    _first_violation("is shown as queued|was not to be repeated|began while")


def test_a_reservation_that_outranks_a_cancel_is_found(monkeypatch):
    others = tuple(why for why in verdict.RANKED if why != "reservation_ended")
    monkeypatch.setattr(verdict, "RANKED", (*others, "reservation_ended"))
    _first_violation("was cancelled at")


def test_a_retry_that_keeps_the_old_code_is_found(monkeypatch):
    monkeypatch.setattr(retry, "renew", lambda *_: [])
    _first_violation("was launched with edition", likely=19)


def test_code_that_is_deleted_too_early_is_found(monkeypatch):
    monkeypatch.setattr(CodeRecords, "packs", lambda self: set())
    _first_violation("has been deleted|code that is lost")


def test_a_secret_that_is_learned_is_found(monkeypatch):
    monkeypatch.setattr(command_kind, "comparable", lambda arguments: arguments)
    monkeypatch.setattr(Secrets, "mask_named", lambda self, name, value: value)
    _first_violation("secret", likely=8)
