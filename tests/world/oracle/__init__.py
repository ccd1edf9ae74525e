"""Judges a world by the manual, from what its machines really did and from what its users were told.

It imports nothing from gpuco. A check is a function that takes a `Told` and yields what is wrong, in words.

Its name states the promise. `delays.py` says how long news may take. What happens on a card takes one sample longer, so
a service or a server that has only just begun to work may still be stopped.
"""

from tests.world.oracle import (
    cards,
    code,
    endings,
    greed,
    lab,
    limits,
    programs,
    repeats,
    requests,
    returns,
    secrets,
    servers,
    states,
    user_rules,
    watching,
)
from tests.world.oracle.told import Told

AT_EACH_STEP = (
    states.states_are_true,
    states.outcomes_are_true,
    requests.jobs_are_as_typed,
    states.nothing_is_undone,
    endings.cancels_are_final,
    endings.time_limits_hold,
    endings.reservations_end_jobs,
    endings.saves_are_left_to_finish,
    endings.signals_have_a_cause,
    greed.administrators_edits_hold,
    greed.no_edit_enters_a_reservation,
    watching.warnings_are_true,
    watching.hangs_are_noticed,
    cards.power_budget_holds,
    cards.limits_come_back,
    cards.outsiders_are_left_alone,
    cards.declared_memory_is_there,
    servers.freed_only_while_idle,
    servers.never_restored_under_a_borrower,
    returns.services_come_back_once_there_is_room,
    secrets.none_is_told,
    programs.a_key_makes_one_submission,
    code.none_is_deleted,
)
AT_EACH_START = (  # these also take the run
    repeats.was_told_to_run_again,
    repeats.runs_once_at_a_time,
    requests.node_got_what_was_typed,
    requests.runs_on_a_node_that_it_asked_for,
    code.runs_the_right_code,
    code.waited_for_a_word_after_its_refusal,
    limits.was_free_to_start,
    limits.dependencies_had_succeeded,
    limits.other_dependencies_were_met,
    limits.services_were_ready,
    limits.got_allowed_cards,
    cards.picks_only_its_own,
    limits.shares_only_if_allowed,
    limits.shares_only_on_evidence,
    limits.joins_only_its_users_idle_process,
    limits.has_its_output_to_itself,
    limits.within_counts,
    lab.within_the_labs_limits,
    user_rules.user_is_not_barred,
    user_rules.has_a_project_if_it_must,
    limits.within_time_rules,
    limits.within_monthly_budget,
    limits.keeps_off_reservations,
    greed.no_claim_enters_a_reservation,
    programs.group_had_hours_left,
)


class ViolationError(AssertionError):
    pass


class Oracle:
    def __init__(self, world):
        self.told, self._world = Told(world), world
        self._judged = set()

    def check(self):
        told = self.told
        problems = [problem for check in AT_EACH_STEP for problem in check(told)]
        for run in self._world.runs:
            if run not in self._judged and told.has_seen(run):
                self._judged.add(run)
                problems += (f"{run} {problem}" for check in AT_EACH_START for problem in check(told, run))
        told.news.clear()
        told.new_commands.clear()
        _raise(problems)

    def check_at_rest(self, card_views):
        """Judge a world whose faults have stopped, and whose jobs have had the time to end."""
        told = self.told
        left = [*states.all_have_ended(told), *servers.all_are_back(told), *cards.all_are_back(told, card_views)]
        _raise([*left, *secrets.none_is_stored(told), *lab.ledgers_agree(told)])


def _raise(problems):
    if problems:
        raise ViolationError("\n".join(problems))
