from contextlib import ExitStack

from tests.support.broker import new_agent, verdict
from tests.support.client import built_in, eventually, refusal
from tests.support.postgres import Cluster


def test_requests_are_told_to_come_back_while_the_database_is_away(server, new_server):
    with ExitStack() as stack:
        stack.callback((database := Cluster()).remove)
        own = new_server("--no-worker", database_url=database.new_database(), **server.shared_temporal())
        me = stack.enter_context(own).start().admin
        request, bot = me.request(built_in("reminder", prompt="Stretch")), new_agent(own, me)

        def health():
            return [me.http.get(f"{own.url}/api/health{probe}").status_code for probe in ("/live", "/ready", "")]

        database.stop()
        assert health() == [200, 503, 503]
        assert refusal(me.send("POST", "/automations", request)) == (503, "unavailable", None)
        assert verdict(bot.http.get(f"{own.url}/v1/access")) == (500, "error", "internal_error")
        database.start()
        eventually(lambda: health() == [200, 200, 200])
        me.post("/automations", request)
        assert len(me.get("/automations")["items"]) == 1
