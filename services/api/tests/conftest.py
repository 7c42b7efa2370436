import pytest
from playwright.sync_api import expect

from harness.browser import open_console, start_browser
from harness.lone_api import start_api


@pytest.fixture(scope="module")
def api():
    with start_api() as api:
        yield api


@pytest.fixture
def http(api):
    """A client of this test's own, which may submit every type."""
    return api.new_client()


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running on this thread, so it must not outlive the module."""
    with start_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def admins_tab(api, browser):
    with open_console(browser, api.url, api.admin.key) as page:
        yield page


@pytest.fixture
def page(api, admins_tab):
    """The console's overview, with an admin signed in."""
    admins_tab.goto(f"{api.url}/console#/overview")
    expect(admins_tab.get_by_role("heading", name="Overview")).to_be_visible()
    return admins_tab
