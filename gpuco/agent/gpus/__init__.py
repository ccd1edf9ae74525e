"""The agent's work on the cards: samples, locks, power limits and history.

One sample:

1. `sampler.py` reads each card through `driver.py`. A card that misses its deadline is lost until it answers.
2. `tracer.py` finds the job of each process on the card, and the core gets a `Sampled` event.
3. `schedule/monitor/` updates heat, health, usage, warnings and charges. A cycle follows, since a card may have come
   free or cooled. `schedule/power/` chooses each card's limit.
4. `power_limits.py` compares each sample with the limit that is wanted. `card_limits.py` records a change, and then
   makes it. On a card with no limit to set, `clock_locks.py` stands in for one.
5. `telemetry.py` stores the readings, for `report`, `top` and the thermal fit.
"""
