"""An outside server is freed only while it is idle, and is brought back, but never under a job that has its card."""

from tests.world.oracle import delays

TRIES_BEFORE_GIVING_UP = 6


def _servers(told):
    return [machine.server for machine in told.world.nodes.values() if machine.server]


def _entry(server, at):
    return next(iter(server.machine.config_at(at).get("servers", {}).values()), None)


def freed_only_while_idle(told):
    """Work shows in the next sample. Nothing is seen while there is no agent, or while the card does not answer."""
    for server in _servers(told):
        delay = delays.Delay(server.machine.troubles.of("agent", "cards", "keeper"))
        for at in (command.began_at for command in server.commands if command.frees):
            decided_at = delay.earliest_unheard(at, 0.5)
            entries = [entry for entry in (_entry(server, decided_at), _entry(server, at)) if entry]
            if not entries:
                yield f"{server} was freed at {at:.0f} s, although the config does not name it"
                continue
            news_s = server.machine.config_at(at).get("sample_interval_s", 1) + delays.PROMPT_S
            idle_s = min(entry.get("idle_s", 300) for entry in entries)
            for began_at, ended_at in server.work:
                since = began_at if ended_at >= at else max(began_at, at - idle_s)
                if since < at and delay.calm_s(since, max(since, min(ended_at, at))) > news_s:
                    yield f"{server} was freed at {at:.0f} s, and had worked from {began_at:.0f} to {ended_at:.0f} s"


def never_restored_under_a_borrower(told):
    for server in _servers(told):
        for command in (each for each in server.commands if not each.frees and each.borrowers):
            yield f"{server} was restored at {command.began_at:.0f} s, under {command.borrowers[0]}"


def all_are_back(told):
    yield from (f"{server} is never brought back" for server in _servers(told) if is_owed(server))


def is_owed(server):
    """The manual lets gpuco give up on a `restore` that keeps failing, after a reboot or once its entry is gone."""
    if not server.is_owed:
        return False
    freed = max(position for position, command in enumerate(server.commands) if command.frees)
    since, tries = server.commands[freed].began_at, len(server.commands) - freed - 1
    is_unnamed = any("servers" not in config for at, config in server.machine.configs if at > since)
    may_give_up = is_unnamed or any(at > since for at in server.machine.reboots_at)
    return not (may_give_up and tries >= TRIES_BEFORE_GIVING_UP - 1)  # a killed keeper's try may have run nothing
