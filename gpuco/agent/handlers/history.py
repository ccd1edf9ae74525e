"""Requests about what the cards did."""

from __future__ import annotations

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.common.errors import GpucoError
from gpuco.learn.slowdown import stretch
from gpuco.learn.thermal import rough_model
from gpuco.model.job import Job, Kind
from gpuco.model.plain import Seconds, to_plain
from gpuco.model.profile import GpuProfile
from gpuco.protocol.replies.cards import CardHistory, CardSample, Columns, Period
from gpuco.protocol.replies.profiles import PastCard, PastJob, PastWork
from gpuco.schedule import availability
from gpuco.schedule.state.gpu import Card
from gpuco.schedule.state.node import Node
from gpuco.sim.physics import RESERVED_MIB

COOLDOWN_CODES = ("cooling", "levelling", "resting")


def samples(caller: NodeCaller) -> list[CardSample]:
    cards = sorted(caller.queue.node.cards.values(), key=lambda card: card.info.index)
    return [{"info": to_plain(card.info), "sample": to_plain(card.sample)} for card in cards if card.sample]


def telemetry(caller: NodeCaller, job: str | None = None, last_s: Seconds = 0.0) -> list[CardHistory]:
    """Return the readings of a job's cards while it ran, or of every card over the last `last_s`."""
    agent, node = caller.queue, caller.queue.node
    since, until, uuids = node.now - last_s, node.now, tuple(node.cards)
    if job is not None:
        record = caller.record(job)
        if not record.attempts or not record.attempts[-1].gpu_uuids:
            raise GpucoError(
                f"Job {record.job.id} has not run on a GPU, so there is nothing to report. Try `gpuco show`."
            )
        attempt = record.attempts[-1]
        since, until, uuids = attempt.started_at, record.ended_at or node.now, attempt.gpu_uuids
    agent.save()
    marks = _job_marks(caller, since) + _cooldown_marks(caller, since)
    cards = sorted((node.cards[uuid] for uuid in uuids if uuid in node.cards), key=lambda card: card.info.index)
    views = [_card(card, agent.telemetry.read(card.info.uuid, since, until), marks) for card in cards]
    return [view for view in views if view["columns"]["at"]]


def past_work(caller: NodeCaller, last_s: Seconds) -> PastWork:
    """Return what `simulate --history` needs: the cards, and the jobs that ended, with what was learned of each."""
    node, jobs = caller.queue.node, list[PastJob]()
    for record in caller.queue.store.jobs.active_since(node.now - last_s):
        outcome = record.attempts[-1].outcome if record.attempts else None
        if outcome and record.usage and record.ended_at and record.job.request.gpus:
            usage, estimate, attempt = record.usage, node.knowledge.estimate(record.job), record.attempts[-1]
            run = next(
                (r for r in node.knowledge.runs_of(record.job.kind) if r.ended_at == round(record.ended_at, 2)), None
            )
            run_s = (
                run.run_s / stretch(node.knowledge.slowdowns.contention, run.pressure) if run and run.run_s else None
            )
            jobs.append(
                {
                    "job": to_plain(record.job if caller.views.may_see(record.job.kind.user) else _unnamed(record.job)),
                    "run_s": run_s or outcome.ended_at - attempt.started_at,
                    "class": usage.verdict.job_class,
                    "peak_mib": usage.peak_mib,
                    "power_w": estimate.power_w,
                    "setup_s": estimate.setup_s,
                    "utilization": estimate.utilization,
                    "memory_utilization": estimate.memory_utilization,
                }
            )
    cards = [card for card in node.cards.values() if availability.is_offered(node, card) and not card.lost]
    return {
        "jobs": jobs,
        "cards": [_card_to_simulate(node, card) for card in cards],
        "contention": node.knowledge.slowdowns.contention,
    }


def _unnamed(job: Job) -> Job:
    kind = Kind(job.kind.user, "", job.kind.short_id)
    return Job(job.id, job.public_name or job.name, kind, job.submitted_at, job.request, group=job.group)


def _card_to_simulate(node: Node, card: Card) -> PastCard:
    baseline, sample = card.heat.baseline, card.sample
    profile = GpuProfile(
        card.info.name,
        idle_w=baseline.idle_w or 20.0,
        power_limit_w=sample.power_limit_w if sample else None,
        memory_mib=card.info.capacity_mib and card.info.capacity_mib + RESERVED_MIB,
        throttle_c=card.throttle_c,
        hard_limit_c=sample.hard_limit_c if sample else None,
        loaded_clock_mhz=baseline.cool_clock_mhz,
        thermal=card.model or rough_model(baseline, card.throttle_c),
    )
    return {"uuid": card.info.uuid, "profile": to_plain(profile), "speed": node.speed_of(card)}


def _card(card: Card, columns: Columns, marks: list[Period]) -> CardHistory:
    info, baseline = card.info, card.heat.baseline
    return {
        "index": info.index,
        "uuid": info.uuid,
        "name": info.name,
        "columns": columns,
        "habits": {"idle_w": baseline.idle_w, "cool_clock_mhz": baseline.cool_clock_mhz},
        "marks": [mark for mark in marks if mark["gpu"] == info.index],
    }


def _job_marks(caller: NodeCaller, since: float) -> list[Period]:
    views = caller.views
    return [
        {
            "gpu": index,
            "start": attempt.started_at,
            "end": attempt.outcome.ended_at if attempt.outcome else caller.queue.node.now,
            "label": f"{record.job.id} {views.name_of(record.job)}",
            "job_id": record.job.id,
        }
        for record in caller.queue.store.jobs.active_since(since)
        for attempt in record.attempts
        for index in attempt.gpu_indices
    ]


def _cooldown_marks(caller: NodeCaller, since: float) -> list[Period]:
    marks: list[Period] = []
    open_marks: dict[int, Period] = {}
    for decision in caller.queue.store.decisions.on_cards(since):
        if (gpu := decision["gpu"]) is None:
            continue
        if decision["code"] in COOLDOWN_CODES:
            if unended := open_marks.get(gpu):  # the agent was restarted during it
                unended["end"] = unended["start"]
            now = caller.queue.node.now
            open_marks[gpu] = {"gpu": gpu, "start": decision["at"], "end": now, "label": "cooldown", "job_id": None}
            marks.append(open_marks[gpu])
        elif decision["code"] == "cooled" and gpu in open_marks:
            open_marks.pop(gpu)["end"] = decision["at"]
    resting = {card.info.index for card in caller.queue.node.cards.values() if card.cooldown}
    return [mark for mark in marks if mark["gpu"] in resting or mark is not open_marks.get(mark["gpu"])]
