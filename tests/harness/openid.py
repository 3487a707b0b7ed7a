"""Starting oidc-provider, a real OpenID provider, and signing in at it."""

import base64
import hashlib
import json
import secrets
from collections.abc import Mapping

import httpx

from .certificates import LOOPBACK, Authority
from .paths import NODE_MODULES, ROOT
from .ports import free_port
from .processes import Processes
from .web import http_client

_CLIENT = "console-tests"
# The login and the consent, each with a form and two redirects, and some to spare.
_MAX_STEPS = 10


class OpenIdProvider:
    """Serves https at `url`, which is its issuer. `accounts` gives the further claims of each account's tokens."""

    def __init__(self, processes: Processes, ca: Authority, accounts: Mapping[str, Mapping[str, object]]) -> None:
        self._processes = processes
        self._port = free_port()
        self._tls = ca.context()
        self.url = f"https://127.0.0.1:{self._port}"
        # Nothing is sent there, since the code is read from the redirect.
        self._redirect_uri = f"{self.url}/signed-in"
        identity = ca.issue(processes.unused_name("openid"), LOOPBACK)
        self._settings = {
            "issuer": self.url,
            "cert": str(identity.cert),
            "key": str(identity.key),
            "client": _CLIENT,
            "redirect_uri": self._redirect_uri,
            "accounts": accounts,
        }
        self._start()
        with http_client(self.url, tls=self._tls) as client:
            self.metadata = client.get("/.well-known/openid-configuration").raise_for_status().json()

    def _start(self) -> None:
        # It needs Node 22, which may be newer than the system's.
        node = NODE_MODULES / "node/bin/node"
        script = ROOT / "tests/openid_provider/provider.mjs"
        self.process = self._processes.start("openid", node, script, json.dumps(self._settings))
        self.process.wait_for_port(self._port)

    def replace_key(self) -> None:
        """Withdraws its signing key, and signs with a new one."""
        self.process.kill_and_wait()
        self._start()

    def sign_in(self, account: str, audience: str) -> dict[str, str]:
        """The `access_token` and `id_token` from the authorization code flow, with PKCE."""
        verifier = secrets.token_urlsafe(32)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
        common = {"client_id": _CLIENT, "redirect_uri": self._redirect_uri, "resource": audience}
        query = {
            **common,
            "response_type": "code",
            "scope": "openid",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        with http_client(self.url, tls=self._tls) as client:
            response = client.get(self.metadata["authorization_endpoint"], params=query)
            code = self._code_after_forms(client, response, account)
            grant = {**common, "grant_type": "authorization_code", "code": code, "code_verifier": verifier}
            return dict(client.post(self.metadata["token_endpoint"], data=grant).raise_for_status().json())

    def _code_after_forms(self, client: httpx.Client, response: httpx.Response, account: str) -> str:
        """Posts the forms without a browser, in which their pages would load a font from the internet."""
        forms = iter([{"prompt": "login", "login": account, "password": "any"}, {"prompt": "consent"}])
        for _ in range(_MAX_STEPS):
            assert response.is_redirect, response.text
            location = response.headers["location"]
            if location.startswith(self._redirect_uri):
                answer = httpx.URL(location).params
                assert "code" in answer, location
                return str(answer["code"])
            response = client.post(location, data=next(forms)) if "/interaction/" in location else client.get(location)
        raise AssertionError("the provider gave no code")
