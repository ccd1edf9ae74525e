from gpuco.model.config import Config, PowerSettings
from gpuco.model.gpu import Drain, GpuProcess
from gpuco.schedule import events
from gpuco.schedule.rules import evaluate
from gpuco.schedule.rules.types import Placement
from tests.support.rig import THROTTLING, Rig


def test_what_happens_to_the_node_does_not_reach_an_earlier_snapshot():
    rig = Rig(cards=2, has_users=True)
    rig.work(0, running := rig.submit("hot"))
    rig.tick(5)
    snapshot, job = rig.core.cycle.snapshot, rig.jobs[running]

    def seen():
        cards = [view.card for view in snapshot.cards.values()]
        states = [(c.sample, list(c.job_ids), c.heat.overheated, c.occupancy.outside, c.power.usual_w) for c in cards]
        verdict = evaluate(snapshot, job)
        assert isinstance(verdict, Placement)
        return states, verdict.gpus, list(snapshot.node.accounts.open_spans), snapshot.running[running].state

    before = seen()
    rig.set(1, **THROTTLING, processes=(GpuProcess(77, 9000, 90, user="bob"),))
    rig.tick(60)
    rig.finish(running)
    rig.send(events.DrainChanged(Drain(whole_node=True)), events.ConfigChanged(Config(power=PowerSettings(budget_w=1))))
    assert seen() == before
