"""A rate skill's first vendor is down, and its second has other units and untruthful tokens."""

import functools

from apis_support import CLIENT_SECRET, Vendor, object_of, serve_contracts
from harness.contracts import contract
from harness.ports import free_address
from harness.servers import Response
from harness.traffic import Traffic
from harness.waiting import until

TOKENS_TO_WEAR_OUT = 2


def quote_in_cents(request):
    """4 euros, and 2.50 for each kilogram."""
    return Response({"quote": {"cents": 400 + int(request.query()["grams"]) // 4}})


def test_under_load_every_call_is_answered_in_the_contracts_units_with_few_token_requests(processes):
    vendor = processes.enter_context(Vendor(quote_in_cents, claims=3600, lasts=3))
    rate = contract(
        "shipping.rate",
        input_schema=object_of(["kg"], kg={"type": "number"}),
        output_schema=object_of(["kg", "euros"], kg={"type": "number"}, euros={"type": "number"}),
        endpoints=[
            {"url": f"http://{free_address()}/rate"},
            vendor.endpoint(
                "/quotes",
                request={"grams": {"$expr": "input.kg * 1000"}},
                result={"kg": "$.input.kg", "euros": {"$expr": "result.quote.cents / 100"}},
            ),
        ],
    )
    router = serve_contracts(processes, [rate], env={"CLIENT_SECRET": CLIENT_SECRET})
    euros_by_kg = {0.1: 4.25, 0.5: 5.25, 1: 6.5, 1.1: 6.75, 2: 9, 2.3: 9.75, 10: 29, 19.9: 53.75}

    def ask(kg):
        reply = router.call("shipping.rate", {"kg": kg})
        return "right" if reply.get("result") == {"kg": kg, "euros": euros_by_kg[kg]} else str(reply)

    with Traffic(*(functools.partial(ask, kg) for kg in euros_by_kg)) as traffic:
        until(lambda: len(vendor.issued) > TOKENS_TO_WEAR_OUT, "tokens to end and be replaced")
        traffic.wait_for_more(5)

    outcomes = [outcome for of_thread in traffic.outcomes for outcome in of_thread]
    refused = [request for request in vendor.api_requests() if request.status == 401]
    print(f"{len(outcomes)} calls, {len(vendor.token_requests())} token requests, {len(refused)} answered 401")
    assert set(outcomes) == {"right"}
    # One to begin with, and one for each token that ended, however many calls met its end.
    ended_tokens = {request.headers["authorization"] for request in refused}
    assert len(vendor.token_requests()) == 1 + len(ended_tokens)
