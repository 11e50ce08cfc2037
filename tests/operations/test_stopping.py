from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.broker import PENDING, new_agent, verdict
from tests.support.client import eventually
from tests.support.server import PROGRAM


def test_a_stop_ends_streams_and_answers_held_calls(server, new_server):
    own = new_server("--no-worker", **server.shared_temporal()).start(program=PROGRAM)
    automation, bot = own.admin.create(), new_agent(own, own.admin)
    with ExitStack() as stack:
        paths = "/changes", f"/runs/{automation.id}/ledger/stream"
        streams = [stack.enter_context(own.admin.http.stream("GET", path)) for path in paths]
        held = stack.enter_context(ThreadPoolExecutor(1)).submit(bot.sign, bot.request(bot.enrol()), waitUpToMs=25_000)
        eventually(bot.pending)
        assert own.process.stop() == 0
        assert "ERROR" not in own.process.output()
        assert verdict(held.result()) == PENDING
        assert all(stream.read().startswith(b": open") for stream in streams)
