import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import require

CHROMIUM_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-quic"),
    *("--disable-gpu", "--disable-software-rasterizer"),  # An emulated GPU costs more than the pages do.
]


# Not for the whole session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser():
    """Chromium with one tab, which the tests share, since a new one takes a second of CPU."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=CHROMIUM_FLAGS)
        browser.new_page()
        yield browser
