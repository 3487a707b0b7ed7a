"""Skills that say whom they ran for. A test steers them with files that are named after a call's `mark`."""

import time
import uuid
from pathlib import Path

from skillway import Call, Fault, SkillError, skill

ONCE = {"max_attempts": 1}


def receipt(call):
    """No two runs have the same."""
    return {"user": call.user, "run": uuid.uuid4().hex, "backend_key": call.idempotency_key}


@skill(domain="shop", effect="read")
def who(call: Call, said: str | None = None) -> dict:
    return {"caller": call.caller, "user": call.user, "session": call.session, "said": said}


@skill(domain="shop", effect="read", injected=["customer"])
def orders(customer: str) -> dict:
    return {"customer": customer}


@skill(domain="shop", effect="read", injected=["tenant"])
def branch(tenant: str) -> dict:
    return {"tenant": tenant}


@skill(
    domain="shop",
    effect="read",
    retry_policy=ONCE,
    fallback=[{"skill": "shop.who", "arguments": {"said": {"$expr": "user"}}}],
)
def broken() -> dict:
    raise Fault("the backend is down")


@skill(domain="shop", effect="read", retry_policy=ONCE, fallback=[{"cache": {}}])
def balance(mark: str, call: Call) -> dict:
    if Path(f"{mark}.down").exists():
        raise Fault("the backend is down")
    return receipt(call)


@skill(domain="shop")
def pay(mark: str, call: Call) -> dict:
    return receipt(call)


@skill(domain="shop", timeout_ms=60_000)
def pay_slowly(mark: str, call: Call) -> dict:
    Path(f"{mark}.begun").touch()
    while not Path(f"{mark}.go").exists():
        time.sleep(0.01)
    return receipt(call)


@skill(domain="shop")
def ship(mark: str) -> None:
    if not Path(f"{mark}.go").exists():
        raise SkillError("no_courier")


@skill(domain="shop", idempotency={"key": "$.input.mark"})
def refund(mark: str, call: Call) -> dict:
    return receipt(call)


@skill(domain="shop", idempotency={"key": "$.input.mark", "per": "skill"})
def take_seat(mark: str, call: Call) -> dict:
    return receipt(call)


@skill(domain="shop", approval={"when": "user != 'owner'", "scope": "approve"})
def close_account(mark: str, call: Call) -> dict:
    return receipt(call)


@skill(domain="shop", approval={"scope": "approve"}, injected=["customer"])
def erase(customer: str, call: Call) -> dict:
    return {"customer": customer, "user": call.user, "session": call.session}


@skill(domain="shop", effect="read", max_result_bytes=1000)
def statement(call: Call) -> dict:
    return {"lines": [f"line {number}" for number in range(500)], "user": call.user}
