import asyncio
import gc
import threading
import weakref

import pytest

from turnwire.testing import Gate


async def test_a_cancelled_waiter_leaves_the_rest_waiting():
    gate = Gate()
    leaving, staying = (asyncio.ensure_future(gate.opened) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    await asyncio.wait([leaving])
    assert not gate.opened
    assert not staying.done()
    threading.Thread(target=gate.open).start()
    await staying
    assert gate.opened


def test_a_flag_keeps_nothing_of_a_waiter_that_gave_up():
    gate = Gate()

    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(gate.opened.without_limit(), 0.001)
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(give_up())
    gc.collect()
    assert loop() is None


def test_a_blocking_wait_gives_up():
    with pytest.raises(TimeoutError, match="not set"):
        Gate().opened.wait(0)
