import asyncio

from activities import pacing
from nightdesk.automations.plan import OpenOccurrence, Plan


def test_one_users_burst_waits_for_its_runs_to_begin_and_holds_nobody_else_up(monkeypatch):
    monkeypatch.setattr(pacing, "PATIENCE_SECONDS", 3600)

    async def scene():
        pacer, admitted = pacing.Pacer(), []

        def tick(lane, run_id):
            async def turn():
                admitted.append(run_id)
                return Plan("active", occurrence=OpenOccurrence(1, run_id, 1, 1, 1, 1))

            return asyncio.create_task(pacer.pace(lane, turn))

        burst = [tick("ada", f"ada-{n}") for n in range(pacing.AT_ONCE + pacing.MOST_WAITING + 1)]
        await tick("bob", "bob")
        assert (len(admitted), admitted[-1], pacer.busy) == (pacing.AT_ONCE + 1, "bob", True)
        sent_back = await burst[-1]
        assert (sent_back.occurrence, sent_back.sleep_seconds > 0) == (None, True)
        pacer.begun("ada-0")
        await burst[pacing.AT_ONCE]
        assert len(admitted) == pacing.AT_ONCE + 2

    asyncio.run(scene())
