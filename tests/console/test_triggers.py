import re

from playwright.sync_api import expect

from tests.console.test_form import error_beside, saved
from tests.support import senders
from tests.support.browser import PHONE, fits, follow, is_live, press
from tests.support.client import Automation


def test_cron_starts_in_the_browsers_zone_and_keeps_its_own(me, page):
    page.goto("/automations/new")
    page.locator("[name='target.input_data.prompt']").fill("Stand up")
    page.get_by_role("radio", name="Cron").check()
    expect(page.get_by_label("Time zone")).to_have_value("Europe/Paris")
    page.get_by_label("Cron expression").fill("0 25 * * *")
    press(page, "Create")
    expect(error_beside(page, "Cron expression")).to_contain_text("'25' is no hour")
    page.get_by_label("Cron expression").fill("0 9 * * mon-fri")
    expect(page.locator("#preview")).to_contain_text("At 09:00 on Monday through Friday (Europe/Paris)")
    expect(page.locator("#preview li")).to_have_text([re.compile("09:00")] * 5)
    page.get_by_label("Time zone").fill("utc")
    press(page, "Create")
    assert saved(page, me)["trigger"]["config"] == {"cron": "0 9 * * MON-FRI", "tz": "UTC"}
    follow(page, "Edit")
    expect(page.get_by_label("Time zone")).to_have_value("UTC")


def test_a_webhooks_page_has_its_address_and_shows_what_came(me, page):
    page.goto("/automations/new")
    page.locator("[name='target.input_data.prompt']").fill("Sum it up")
    page.get_by_role("radio", name="Webhook").check()
    page.get_by_label("Signature").select_option("GitHub")
    press(page, "Create")
    saved(page, me)
    automation = Automation(me, page.url.rpartition("/")[2])
    is_live(page)
    first = automation.hook()
    expect(page.locator("#webhook-url")).to_have_text(first["url"])
    press(page, "Rotate")
    press(page.get_by_role("dialog"), "Rotate")
    expect(page.locator("#webhook-url")).not_to_have_text(first["url"])
    page.get_by_text("Signing secret").click()
    page.get_by_label("New secret").fill("a secret of my own")
    press(page, "Replace")
    press(page.get_by_role("dialog"), "Replace")
    expect(page.locator("#webhook-secret")).to_have_text("a secret of my own")
    signed = senders.github("a secret of my own", b'{"title": "<img src=x onerror=alert(1)>"}')
    assert automation.deliver(page.locator("#webhook-url").inner_text(), **signed).status_code == 202
    expect(page.locator("#event-1 summary")).to_contain_text("<img src=x")
    expect(page.locator("#turn-1 .mine").first).to_have_text("Sum it up")
    assert "UNTRUSTED" not in page.content()
    page.set_viewport_size(PHONE)
    assert fits(page)
