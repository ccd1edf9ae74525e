import asyncio
import threading

from gpuco.agent.gpus.sampler import Sampler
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
    async def rounds_until_heard_from(uuid):
        heard = set()
        while uuid not in heard:
            heard |= {sample.uuid for sample in (await sampler.take()).samples}
            await asyncio.sleep(0)
        return heard

    async def scenario():
        await sampler.find_cards(waits_for_driver=False)
        assert await rounds_until_heard_from("fine") == {"fine"}
        assert await rounds_until_heard_from("fine") == {"fine"}
        cards.unstuck.set()
        assert "stuck" in await rounds_until_heard_from("stuck")

    cards = OneCardHangs()
    sampler = Sampler(cards, Clock(1), 1, dict)
    asyncio.run(asyncio.wait_for(scenario(), 60))
