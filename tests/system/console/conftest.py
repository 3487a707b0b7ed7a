"""Opens the console in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PATIENCE_MS = 45_000
WATCH_POLICY = """
document.addEventListener("securitypolicyviolation", (event) =>
  console.error(`policy: ${event.violatedDirective} ${event.blockedURI} ${event.sample}`));
"""


# For a module only: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(chromium):
    """Opens an address in a new tab, signed in with any `key`.

    The test fails if a script throws, the policy is violated, or anything is asked of another origin.
    """
    contexts = []
    trouble = []

    def note(message):
        # Chromium logs every refusal by the API, and some tests bring those about.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            trouble.append(message.text)

    def open_tab(url, key=None, **options):
        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        origin = url.split("#")[0]
        page.set_default_timeout(PATIENCE_MS)
        page.add_init_script(WATCH_POLICY)
        page.on("console", note)
        page.on("pageerror", lambda error: trouble.append(error.stack or error.message))
        page.on("request", lambda request: request.url.startswith(origin) or trouble.append(request.url))
        page.goto(url)
        if key:
            page.get_by_label("Key or JWT").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    yield open_tab
    for context in contexts:
        context.close()
    assert trouble == []
