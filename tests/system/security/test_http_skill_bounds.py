"""Arguments and redirects cannot take an HTTP skill's request, or its credentials, to another server."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from rig import Processes, until
from security_support import Router, callers, contract, hidden, key, web_server

CREDENTIAL = "the-secret-of-the-source"


@pytest.fixture(scope="module")
def elsewhere():
    with web_server(lambda _: (200, {}, {})) as server:
        yield server
    assert server.seen == []


@pytest.fixture(scope="module")
def source(elsewhere):
    redirects = {"/go/within": "/items/moved", "/go/twice": "/go/away", "/go/away": f"{elsewhere.url}/items/moved"}
    with web_server(
        lambda path: (307, {}, {"location": redirects[path]}) if path in redirects else (200, {}, {})
    ) as it:
        yield it


@pytest.fixture(scope="module")
def router(tmp_path_factory, source):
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
    with Processes(tmp_path_factory.mktemp("web")) as start:
        config = callers(admin='admin = true\ninject = { tenant = "north" }')
        router = Router(start, config, "dev", folder, SOURCE=source.url, SOURCE_KEY=CREDENTIAL)
        router.until_served("web.item", key("admin"), {"id": "1"})
        yield router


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
        assert router.call("web.mine", key("admin"), {"id": value})["ok"], value
        *start, last = source.seen[-1][0].split("/")
        assert (start, unquote(last)) == (["", "tenants", "north", "items"], value)
    assert router.outcome("http", "web.mine", key("admin"), {"id": ".."}) == "invalid_parameters"
    assert elsewhere.seen == []


def test_a_url_in_which_an_argument_could_choose_the_host_is_not_served(router, elsewhere):
    until(lambda: "choose the host" in router.get("/v1/admin/status", key("admin")).text)
    assert not router.call("web.joined", key("admin"), {"id": elsewhere.url.replace("http://", "@")})["ok"]
    assert elsewhere.seen == []


def test_the_source_gets_its_own_credential_and_never_the_callers(router, source):
    assert router.call("web.item", key("admin"), {"id": "1", "X-Api-Key": "mine"}, cookie="a=b")["ok"]
    path, headers = source.seen[-1]
    assert (headers["x-api-key"], parse_qs(urlsplit(path).query)) == (CREDENTIAL, {"X-Api-Key": ["mine"]})
    assert not {"authorization", "cookie"} & set(headers)


def test_only_a_read_follows_a_redirect_and_only_while_it_stays_in_the_origin(router, source, elsewhere):
    assert router.call("web.follow", key("admin"), {"to": "within"})["ok"]
    assert (source.seen[-1][0], source.seen[-1][1]["x-api-key"]) == ("/items/moved", CREDENTIAL)
    assert not router.call("web.send", key("admin"), {"to": "within"})["ok"]
    assert source.seen[-1][0] == "/go/within"
    assert not router.call("web.follow", key("admin"), {"to": "twice"})["ok"]
    assert (source.seen[-1][0], elsewhere.seen) == ("/go/away", [])
