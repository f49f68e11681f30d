import asyncio
import os

import pytest

from tests.soak.soak import SLACK_BLOCKS, Held, soak


@pytest.mark.slow
async def test_turns_with_aborts_and_faults_leave_nothing_behind():
    before, after, endings = await soak(200, warm_up=200)
    assert endings.total() == 200
    assert after.leaks(before, 200) == {}


async def test_the_soak_would_see_a_leak():
    before = Held.now()
    with open(os.devnull):  # noqa: ASYNC230
        kept = [asyncio.create_task(asyncio.sleep(0)), *(object() for _ in range(4 * SLACK_BLOCKS))]
        leaks = Held.now().leaks(before, 0)
    await kept[0]
    assert leaks.keys() == {"tasks", "descriptors", "blocks"}
