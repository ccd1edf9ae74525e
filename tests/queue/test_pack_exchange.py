import asyncio
import base64

from gpuco.cluster.pack_exchange import PackExchange


def test_several_senders_may_offer_one_pack_at_once(tmp_path):
    async def offers(store):
        exchange = PackExchange()
        await exchange.write(store, {"pack": (0, 4)}, [base64.b64encode(b"code").decode()])
        return await asyncio.gather(*(exchange.carry_out("offer", store, ["pack"], {"pack": 4}) for _ in range(4)))

    for attempt in range(10):
        assert asyncio.run(offers(f"{tmp_path}/{attempt}")) == [({}, None)] * 4
