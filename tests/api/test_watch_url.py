import pytest

from nightdesk.flows.nodes.watch import NO_REPORT_REPLY
from tests.support.client import built_in, refusal, retries
from tests.support.scripted_model import fail, say
from tests.support.server import Server
from tests.support.site import Site


@pytest.fixture(scope="module")
def site():
    with Site() as running:
        yield running


@pytest.fixture(scope="module")
def me(tmp_path_factory, site):
    """On a server with no model, which may reach the site."""
    with Server(tmp_path_factory.mktemp("watching"), private_addresses=site.address) as server:
        yield server.start().new_user()


def test_a_change_is_told_once_and_a_failed_fetch_forgets_nothing(me, site):
    watch = me.create(built_in("watch-url", url=site.page("/tea", "<h1>Tea</h1><p>3 euros")), policy=retries(1))
    assert [(row["status"], row["notify"]) for row in (watch.run(), watch.run())] == [("completed", None)] * 2
    site.page("/tea", "Back at noon", status=503)
    assert "503" in watch.run()["failure"]["message"]
    site.page("/tea", "<h1>Tea</h1><p>4 euros")
    assert watch.run()["notify"]["body"].splitlines()[1:] == ["- 3 euros", "+ 4 euros"]
    assert watch.run()["notify"] is None
    watch.revise(target=built_in("watch-url", url=site.page("/coffee", "Coffee")))
    assert watch.run()["answer"].startswith("Now watching")


def test_with_contains_only_that_text_counts(me, site):
    watch = me.create(built_in("watch-url", url=site.page("/stock"), contains="in  stock"))
    titles = []
    for page in ("Sold out", "Still sold out", "<a href=/x>In</a> stock", "In stock: 3", "Sold out"):
        site.page("/stock", page)
        row = watch.run("completed")
        titles.append(row["notify"] and row["notify"]["title"])
    assert titles == [None, None, "The text has appeared", None, "The text has disappeared"]


def test_a_large_page_gives_a_short_excerpt_of_the_change_and_a_huge_one_fails(me, site):
    def show(price, lines):
        rows = "".join(f"{price} row {number}\n" for number in range(lines))
        return site.page("/large", f"{'x' * 5000} price {price}\n{rows}", "text/plain")

    watch = me.create(built_in("watch-url", url=show(3, 60_000)), policy=retries(1))
    watch.run("completed")
    show(4, 60_000)
    body = watch.run()["notify"]["body"]
    assert "price 4" in body
    assert len(body) < 1000
    show(4, 100_000)
    assert "too many" in watch.run()["failure"]["message"]


def test_page_without_text_fails_and_keeps_the_snapshot(me, site):
    watch = me.create(
        built_in("watch-url", url=site.page("/blank", "In stock"), contains="in stock"), policy=retries(1)
    )
    watch.run("completed")
    site.page("/blank", "<title>Shop</title><div id=root></div><script src=/app.js></script>")
    assert "JavaScript" in watch.run()["failure"]["message"]
    site.page("/blank", "In stock")
    assert watch.run("completed")["notify"] is None


def test_change_in_an_undeclared_charset_is_reported(me, site):
    url = site.page("/tea.csv", "чай;есть".encode("cp1251"), "text/csv")
    watch = me.create(built_in("watch-url", url=url))
    # As version 0.1.0 stored it.
    watch.write("last-page.txt", f"{url}\n" + "\ufffd" * 3 + ";" + "\ufffd" * 4)
    assert watch.run()["answer"] == f"{url} has not changed."
    site.page("/tea.csv", "чай;нету".encode("cp1251"), "text/csv")
    assert watch.run()["notify"]["title"] == "The page has changed"
    watch.revise(target=built_in("watch-url", url=url, contains="нету"))
    assert "charset" in watch.run()["failure"]["message"]


def test_pdf_refusal_is_not_retried(me, site):
    watch = me.create(built_in("watch-url", url=site.page("/a.pdf", "%PDF", "application/pdf")), policy=retries(3))
    row = watch.run()
    assert (row["status"], row["attempts"]) == ("failed", 1)
    assert "application/pdf" in row["failure"]["message"]


def test_notify_on_change_reports_each_change_and_nothing_else(me, site):
    watch = me.create(built_in("watch-url", url=site.page("/on-change", "3 euros")), notify={"on": "change"})
    notified = []
    for page in ("3 euros", "3 euros", "4 euros", "4 euros"):
        site.page("/on-change", page)
        notified.append(watch.run("completed")["notify"] is not None)
    assert notified == [False, False, True, False]


def test_allowed_tools_must_include_the_snapshot_tools(me):
    target = built_in("watch-url", url="a.test", _runtime={"allowed_tools": ["fetch_url"]})
    response = me.send("POST", "/automations", me.request(target))
    assert refusal(response) == (422, "invalid_definition", "target.input_data._runtime.allowed_tools")


def test_it_needs_an_address(me):
    response = me.send("POST", "/automations", me.request(built_in("watch-url")))
    assert refusal(response) == (422, "invalid_definition", "target.input_data.url")


@pytest.mark.parametrize(
    "url", ["ftp://example.com/a", "file:///notes", "the tea page", "https://", "a.test:99999", "/x"]
)
def test_what_is_no_web_address_is_refused(me, url):
    response = me.send("POST", "/automations", me.request(built_in("watch-url", url=url)))
    assert refusal(response) == (422, "invalid_definition", "target.input_data.url")


def test_only_a_prompt_needs_a_model(me):
    assert me.create(built_in("watch-url", url=" bücher.test/tea ", prompt=" ")).summary()["status"] == "active"
    response = me.send("POST", "/automations", me.request(built_in("watch-url", url="a.test", prompt="Why?")))
    assert refusal(response) == (422, "invalid_definition", "target.input_data._runtime.model")


def test_the_model_is_asked_only_about_a_change_which_outlasts_its_failure(new_server, site, model, script):
    me, prompt = new_server(private_addresses=site.address).start().admin, script(fail(401))
    watch = me.create(built_in("watch-url", url=site.page("/ask", "<h1>Tea</h1><p>3 euros"), prompt=prompt))
    assert [(row["notify"], row["tokens"]) for row in (watch.run(), watch.run())] == [(None, 0)] * 2
    assert model.requests_for(prompt) == []
    site.page("/ask", "<h1>Tea</h1><p>4 euros")
    assert watch.run()["status"] == "failed"
    model.script(prompt, fail(503))
    watch.revise(policy=retries(5, "2s"))
    watch.run("backoff")
    model.script(prompt, say("Tea costs more."))
    assert watch.reaches(4)["notify"]["body"] == "Tea costs more."
    request = model.requests_for(prompt)[-1]
    assert not request.get("tools")
    assert " Tea\n-3 euros\n+4 euros\n<<<END UNTRUSTED" in request["messages"][-1]["content"]
    assert [(row["notify"], row["tokens"]) for row in [watch.run()]] == [(None, 0)]

    model.script(prompt, say(NO_REPORT_REPLY))
    site.page("/ask", "<h1>Tea</h1><p>4 euros<p>Advertisement")
    assert watch.run("completed")["notify"] is None
    model.script(prompt, say(""))
    site.page("/ask", "<h1>Tea</h1><p>5 euros<p>Advertisement")
    assert watch.run("completed")["notify"]["body"].splitlines()[1:] == ["- 4 euros", "+ 5 euros"]
