"""Arguments and redirects cannot take an HTTP skill's request, or its credentials, to another server."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from harness.callers import callers, key_of
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from security_support import contract, hidden

CREDENTIAL = "the-secret-of-the-source"


@pytest.fixture(scope="module")
def elsewhere():
    with WebServer(lambda _: Response({})) as server:
        yield server
    assert server.requests == []


@pytest.fixture(scope="module")
def source(elsewhere):
    redirects = {"/go/within": "/items/moved", "/go/twice": "/go/away", "/go/away": f"{elsewhere.url}/items/moved"}

    def answer(request):
        if request.path in redirects:
            return Response({}, status=307, headers={"location": redirects[request.path]})
        return Response({})

    with WebServer(answer) as server:
        yield server


@pytest.fixture(scope="module")
def router(module_processes, tmp_path_factory, source):
    def skill(name, url, method="GET", **keys):
        endpoint = {"url": url, "method": method, "headers": {"X-Api-Key": "${SOURCE_KEY}"}}
        return contract(f"web.{name}", endpoints=[endpoint], retry_policy={"max_attempts": 1}, **keys)

    folder = tmp_path_factory.mktemp("skills")
    for it in [
        skill("item", "${SOURCE}/items/{id}"),
        skill("joined", "${SOURCE}{id}"),
        skill("follow", "${SOURCE}/go/{to}"),
        skill("send", "${SOURCE}/go/{to}", "POST"),
        skill("mine", "${SOURCE}/tenants/{tenant}/items/{id}", **hidden("tenant", id={"type": "string"})),
    ]:
        (folder / f"{it['name']}.contract.json").write_text(json.dumps(it))
    config = callers(admin='admin = true\ninject = { tenant = "north" }')
    router = Router(
        module_processes,
        dev=folder,
        config=config,
        log_calls=True,
        env={"SOURCE": source.url, "SOURCE_KEY": CREDENTIAL},
    )
    router.wait_until_callable("web.item", {"id": "1"}, token=key_of("admin"))
    return router


def test_an_argument_stays_one_segment_of_the_path(router, source, elsewhere):
    other = elsewhere.url.removeprefix("http://")
    for value in [
        elsewhere.url,
        f"//{other}/",
        f"@{other}",
        "../../south/items/1",
        "..\\..",
        "%2e%2e",
        "a?b=c#d",
        "a\r\nb: c",
    ]:
        assert router.call("web.mine", {"id": value}, token=key_of("admin"))["ok"], value
        *leading, last = source.requests[-1].path.split("/")
        assert (leading, unquote(last)) == (["", "tenants", "north", "items"], value)
    assert router.outcome("web.mine", {"id": ".."}, token=key_of("admin")) == "invalid_parameters"
    assert elsewhere.requests == []


def test_a_url_in_which_an_argument_could_choose_the_host_is_not_served(router, elsewhere):
    until(lambda: "choose the host" in router.get("/v1/admin/status", token=key_of("admin")).text)
    assert not router.call("web.joined", {"id": elsewhere.url.replace("http://", "@")}, token=key_of("admin"))["ok"]
    assert elsewhere.requests == []


def test_the_source_gets_its_own_credential_and_never_the_callers(router, source):
    arguments = {"id": "1", "X-Api-Key": "mine"}
    assert router.call("web.item", arguments, token=key_of("admin"), headers={"cookie": "a=b"})["ok"]
    sent = source.requests[-1]
    assert (sent.headers["x-api-key"], parse_qs(urlsplit(sent.path).query)) == (CREDENTIAL, {"X-Api-Key": ["mine"]})
    assert not {"authorization", "cookie"} & set(sent.headers)


def test_only_a_read_follows_a_redirect_and_only_while_it_stays_in_the_origin(router, source, elsewhere):
    assert router.call("web.follow", {"to": "within"}, token=key_of("admin"))["ok"]
    assert (source.requests[-1].path, source.requests[-1].headers["x-api-key"]) == ("/items/moved", CREDENTIAL)
    assert not router.call("web.send", {"to": "within"}, token=key_of("admin"))["ok"]
    assert source.requests[-1].path == "/go/within"
    assert not router.call("web.follow", {"to": "twice"}, token=key_of("admin"))["ok"]
    assert (source.requests[-1].path, elsewhere.requests) == ("/go/away", [])
