from pathlib import Path

import pytest

from tests.passkeys_browser.steps import SiteAgent
from tests.support.browser import launch_options
from tests.support.owner import owner_page
from tests.support.passkey_site import TRUST, PasskeySite
from tests.support.terminal import Terminal


@pytest.fixture
def agent(bot, tabs, server, me):
    return SiteAgent(bot, lambda: owner_page(tabs, server, me))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with PasskeySite(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture(scope="module")
def strict_site(tmp_path_factory):
    with PasskeySite(tmp_path_factory.mktemp("site"), strict_csp=True) as running:
        yield running


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.chromium.launch(**launch_options(TRUST)) as launched:
        yield launched


@pytest.fixture
def tab(tabs, site):
    return tabs.open(site.origin)


@pytest.fixture(scope="session")
def terminal(server, tmp_path_factory):
    """On another machine, as it were: it knows the server's address, and has no token."""
    folder = tmp_path_factory.mktemp("terminal")
    return Terminal(folder, data_dir=folder / "none", url=server.url)


@pytest.fixture(scope="session")
def extension(terminal):
    return Path(terminal("extension", "unpacked").strip())


@pytest.fixture(scope="module")
def extended(playwright, extension, strict_site, tmp_path_factory):
    flags = f"--disable-extensions-except={extension}", f"--load-extension={extension}"
    options = launch_options(TRUST, strict_site.as_public, *flags)
    with playwright.chromium.launch_persistent_context(tmp_path_factory.mktemp("profile"), **options) as context:
        context.service_workers or context.wait_for_event("serviceworker")
        yield context


@pytest.fixture
def extended_tab(extended):
    yield extended.new_page()
    for page in extended.pages[1:]:
        page.close()
