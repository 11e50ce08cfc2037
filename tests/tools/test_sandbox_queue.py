import asyncio

from nightdesk.tools.sandbox_queue import SandboxQueue


class Commands:
    """Tasks that hold a slot until they are cancelled. The first letter of a name is the user id."""

    def __init__(self, queue):
        self.queue, self.started, self.tasks = queue, [], {}

    async def submit(self, *names):
        self.tasks |= {name: asyncio.create_task(self._hold_slot(name)) for name in names}
        await asyncio.sleep(0)

    async def cancel(self, *names):
        for name in names:
            self.tasks[name].cancel()
        await asyncio.wait([self.tasks[name] for name in names])
        await asyncio.sleep(0)

    async def _hold_slot(self, name):
        async with self.queue.hold_slot(name[0]):
            self.started.append(name)
            await asyncio.Event().wait()


def test_a_free_slot_goes_to_the_user_with_the_fewest_running_commands():
    async def run_scenario():
        commands = Commands(SandboxQueue(2))
        await commands.submit("a1", "a2", "a3", "a4", "b1", "b2")
        assert commands.started == ["a1", "a2"]
        for name in ("a1", "b1", "a2"):
            await commands.cancel(name)
        assert commands.started == ["a1", "a2", "b1", "b2", "a3"]

    asyncio.run(run_scenario())


def test_users_alternate_on_a_single_slot():
    async def run_scenario():
        commands = Commands(SandboxQueue(1))
        await commands.submit("a1", "a2", "a3", "b1", "b2")
        for _ in range(4):
            await commands.cancel(commands.started[-1])
        assert commands.started == ["a1", "a2", "b1", "a3", "b2"]

    asyncio.run(run_scenario())


def test_a_cancelled_waiter_leaks_no_slot():
    async def run_scenario():
        commands = Commands(SandboxQueue(1))
        await commands.submit("a1", "a2", "a3", "a4")
        await commands.cancel("a2")
        commands.tasks["a1"].cancel()
        await asyncio.sleep(0)  # a3 has been granted the slot, and has not resumed yet
        await commands.cancel("a3")
        assert commands.started == ["a1", "a4"]

    asyncio.run(run_scenario())


def test_a_paused_queue_starts_nothing():
    async def run_scenario():
        commands = Commands(SandboxQueue(1))
        await commands.submit("a1", "a2")
        commands.queue.pause()
        await commands.cancel("a1")
        assert commands.started == ["a1"]
        commands.queue.resume()
        await asyncio.sleep(0)
        assert commands.started == ["a1", "a2"]

    asyncio.run(run_scenario())
