import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import require

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


# Not for the whole session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=CHROMIUM_FLAGS)
