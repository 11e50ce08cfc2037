import re

import pytest
from playwright.sync_api import expect

from tests.passkeys_browser.steps import by_extension, by_shim, join
from tests.support.browser import launch_options, press
from tests.support.passkey_site import TRUST

SIGN_IN = "Sign in with a passkey"


def test_the_shim_adds_a_passkey_and_signs_in_once_the_owner_approves(tab, agent, site):
    credential_id, name = join(tab, by_shim, agent, site)
    by_shim(tab, begun := agent.begin(credential_id), f"{site.origin}/login")
    press(tab, SIGN_IN)
    assert agent.asked()["origin"] == site.origin
    assert not any(visit.user == name for visit in site.records.visits.values())
    agent.approve()
    expect(tab.get_by_text(f"Signed in as {name}")).to_be_visible()
    assert agent.status(begun) == "used"


def test_the_extension_does_the_same_under_a_strict_csp_on_a_public_site(extended_tab, agent, strict_site):
    credential_id, name = join(extended_tab, by_extension, agent, strict_site)
    extended_tab.goto(agent.begin(credential_id)["armUrl"], wait_until="commit")
    press(extended_tab, SIGN_IN)
    agent.approve()
    expect(extended_tab.get_by_text(f"Signed in as {name}")).to_be_visible()


def test_a_strict_csp_blocks_the_shim_which_says_so(tabs, tab, agent, strict_site):
    by_shim(tab, begun := agent.begin_enrol(strict_site), f"{strict_site.origin}/join")
    press(tab, "Add a passkey")
    expect(tab.get_by_role("status")).to_contain_text("use the extension")
    assert agent.status(begun) == "unused"
    assert tabs.complaints
    tabs.complaints.clear()


def test_a_public_site_reaches_a_local_broker_by_the_shim_only_with_permission(playwright, agent, site):
    with playwright.chromium.launch(**launch_options(TRUST, site.as_public)) as browser:
        page = browser.new_page()
        by_shim(page, agent.begin_enrol(site), f"{site.origin}/join")
        press(page, "Add a passkey")
        expect(page.get_by_role("status")).to_contain_text("cannot be reached from here")
        page.context.grant_permissions(["local-network-access"], origin=site.origin)
        assert join(page, by_shim, agent, site)[0] in site.records.passkeys


@pytest.mark.parametrize(("ending", "reason"), [("deny", "denied"), ("time_out", "time"), ("revoke", "revoked")])
def test_a_wait_that_ends_badly_rejects_the_prompt_with_the_reason(tab, agent, site, ending, reason):
    credential_id, _ = join(tab, by_shim, agent, site)
    by_shim(tab, agent.begin(credential_id), f"{site.origin}/login")
    press(tab, SIGN_IN)
    agent.asked()
    agent.revoke(credential_id) if ending == "revoke" else getattr(agent, ending)()
    expect(tab.get_by_role("status")).to_have_text(re.compile(f"NotAllowedError: .*({reason})"))
    tab.goto(f"{site.origin}/report")
    assert tab.title() == "Sign in"
