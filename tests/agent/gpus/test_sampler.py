import asyncio
import threading
from types import SimpleNamespace

from gpuco.agent.gpus.sampler import Sampler
from gpuco.agent.gpus.tracer import Tracer
from gpuco.common.threads import DaemonThreads
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.queue.clock import Clock


class OneCardHangs:
    def __init__(self):
        self.unstuck = threading.Event()

    def discover(self):
        return (GpuInfo("stuck", 0, ""), GpuInfo("fine", 1, ""))

    def read(self, uuid, at):
        if uuid == "stuck":
            self.unstuck.wait()
        return GpuSample(uuid, at)


def test_a_card_that_hangs_holds_up_no_other():
    async def rounds_until_heard_from(sampler, uuid):
        heard = set()
        while uuid not in heard:
            heard |= {sample.uuid for sample in (await sampler.take()).samples}
            await asyncio.sleep(0)
        return heard

    async def scenario():
        sampler = Sampler(SimpleNamespace(cards=cards, clock=Clock(1), threads=DaemonThreads()), 1, Tracer, dict)
        await sampler.find_cards(waits_for_driver=False)
        assert await rounds_until_heard_from(sampler, "fine") == {"fine"}
        assert await rounds_until_heard_from(sampler, "fine") == {"fine"}
        cards.unstuck.set()
        assert "stuck" in await rounds_until_heard_from(sampler, "stuck")

    cards = OneCardHangs()
    asyncio.run(asyncio.wait_for(scenario(), 60))
