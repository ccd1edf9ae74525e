"""The state machine of one attempt. It does no I/O and reads no clock, and the supervisor and the agent share it.

`phases.py` has the transitions, and `clock.py` the only count of time against a limit. In `signals.py`, `Control` turns
orders and events into signals and phases. The supervisor loads these and their parts, so they need only the standard
library. `state.py` is the agent's view, which only `schedule/orders.py` changes. `verdict.py` gives the job's next
state.

- Why a job is being ended is stored once, in its row, before the reply. Of two reasons the higher-ranked is kept, with
  the shorter grace period. On a full disk a cancel goes into the job's journal, or is refused.
- An order is no fact. `agent/execution/runner.py` repeats it until the supervisor reports that it is done. What is
  shown and measured follows the reported phase. The scheduler counts an order at once, but counts a card as vacated
  only when that is reported.
- That repetition renews the leases of pauses and suspensions. A pause for heat is neither stored nor renewed, since
  only a sample can tell that it is still needed.
- A job without a supervisor can only be stopped. `queue/supervision/follower.py` then runs the same `Control` on the
  processes that it can find, and keeps the journal.

One suspension:

1. `schedule/rules/suspension.py` finds a job that can lend its card, and the waiting job is promised that card.
2. The job's standing order becomes `suspend`. Its supervisor forks a child that calls libcuda, and writes each phase to
   the journal. It does so only on a card that has passed `supervisor/trial.py`.
3. The suspended job stays a tenant of its card, so only the job that the card is lent to can start there.
4. After each cycle, `Cycle.give_back` decides which suspended jobs return. A restore starts from whatever state the
   driver reports, so it also cleans up after an error, a timeout or a killed supervisor.
"""
