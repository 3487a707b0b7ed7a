"""What becomes of a sign-in when its token expires."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from playwright.sync_api import expect

from console_support import ConsoleRouter, press

ISSUER = "https://login.example"
KEY = ec.generate_private_key(ec.SECP256R1())


def token(expires_in, subject="ada"):
    claims = {"iss": ISSUER, "aud": "skillway", "sub": subject, "exp": int(time.time()) + expires_in}
    return jwt.encode(claims, KEY, "ES256", {"kid": "only"})


@pytest.fixture
def router(processes):
    public = jwt.get_algorithm_by_name("ES256").to_jwk(KEY.public_key(), as_dict=True)
    keys = processes.folder / "keys.json"
    keys.write_text(json.dumps({"keys": [public | {"kid": "only"}]}))
    issuer = f'[[issuers]]\nname = "corp"\nissuer = "{ISSUER}"\naudience = "skillway"\njwks_file = "{keys}"\n'
    return ConsoleRouter(processes, config=issuer)


def test_an_expired_token_is_explained_and_the_next_one_returns_to_the_page(router, visit):
    page = visit(router.page("fleet?q=tide"), token(3600))
    # The tab now holds what it would hold some hours later.
    page.evaluate("(token) => sessionStorage.setItem('skillway.credential', token)", token(-3600))
    expect(page.get_by_role("alert")).to_contain_text("You were signed out.The token has expired")

    page.get_by_label("Key or JWT").fill(token(3600))
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")
    expect(page).to_have_url(router.page("fleet?q=tide"))

    press(page, "Sign out")
    expect(page.get_by_label("Key or JWT")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_draft_outlasts_its_authors_token_and_reaches_nobody_else(router, visit):
    page = visit(router.page("market/submit"), token(3600))
    page.get_by_label("Name", exact=True).fill("Tides")
    for subject, kept in [("ada", "Tides"), ("ben", "")]:
        page.evaluate("(token) => sessionStorage.setItem('skillway.credential', token)", token(-3600))
        page.reload()
        page.get_by_label("Key or JWT").fill(token(3600, subject))
        press(page, "Sign in")
        expect(page.locator(".who")).to_contain_text(subject)
        expect(page.get_by_label("Name", exact=True)).to_have_value(kept)
