"""What a contract fixes in a request stays there, and no argument can set it a second time."""

import pytest

from apis_support import object_of, query_of, serve_contracts
from harness.contracts import contract

ANY_OBJECT = {"type": "object"}


@pytest.fixture(scope="module")
def router(module_processes, api):
    """The variable UNSET is not set."""
    with_variables = {
        "url": api.url + "/items?account=main${UNSET:-}&key=${UNSET:-}",
        "headers": {"X-Tenant": "acme${UNSET:-}", "Authorization": "Bearer ${UNSET:-}", "Cookie": "sid=${UNSET:-}"},
        "arguments": {"cookies": {"in": "cookie", "style": "spread"}},
    }
    with_spread = {
        "url": api.url + "/items?account=main",
        "arguments": {
            "scope": {"in": "query", "style": "deep_object"},
            "filter": {"in": "query", "style": "spread"},
            "more": {"in": "query", "style": "spread"},
        },
    }
    search_arguments = object_of(scope=ANY_OBJECT, filter=ANY_OBJECT, more=ANY_OBJECT, limit={"maximum": 10})
    contracts = [
        contract("shop.list", endpoints=[with_variables]),
        contract("shop.search", input_schema=search_arguments, endpoints=[with_spread]),
    ]
    return serve_contracts(module_processes, contracts)


def test_an_unset_variable_takes_its_header_or_pair_away_only_if_it_is_the_whole_value(send):
    request = send("list")
    assert query_of(request) == [("account", "main")]
    assert request.headers["x-tenant"] == "acme"
    assert not {"authorization", "cookie"} & set(request.headers)


@pytest.mark.parametrize("arguments", [{"account": "other"}, {"key": "mine"}, {"cookies": {"sid": "mine"}}], ids=str)
def test_a_fixed_name_is_reserved_whether_or_not_its_variable_is_set(router, arguments):
    assert router.outcome("shop.list", arguments) == "invalid_parameters"


def test_a_spread_object_may_have_keys_that_nothing_else_has(send):
    request = send("search", {"filter": {"colour": "red"}, "more": {"size": "L"}})
    assert query_of(request) == [("account", "main"), ("colour", "red"), ("size", "L")]


@pytest.mark.parametrize(
    "arguments",
    [
        {"filter": {"account": "other"}},
        {"filter": {"account[id]": "other"}},
        {"filter": {"limit": 9999}},
        {"scope": {"tenant": "acme"}, "filter": {"scope[tenant]": "other"}},
        {"filter": {"colour": "red"}, "more": {"colour": "blue"}},
    ],
    ids=str,
)
def test_a_spread_key_cannot_stand_in_for_a_fixed_pair_or_another_argument(router, api, arguments):
    earlier = len(api.requests)
    assert router.outcome("shop.search", arguments) == "invalid_parameters"
    assert api.requests[earlier:] == []
