"""Skills that use only what the last release's SDK has. They work in the folder that LEDGER_FOLDER names."""

import os
import time
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import skillway
from skillway import Call, SkillError, skill

FOLDER = Path(os.environ.get("LEDGER_FOLDER", "."))
WORKER = os.environ.get("WORKER_NAME", "unnamed")


class Price(BaseModel):
    euros: float
    unit: Literal["piece", "kg"] = "piece"
    valid_until: date | None = None


def add_to_ledger(entry: str) -> None:
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{entry} {WORKER}\n")


@skill(domain="shop", effect="read", errors={"unknown_item": {}})
def price(item: str, count: int = 1) -> Price:
    """The price of an item.

    Args:
        item: What the customer wants to buy.
    """
    if item != "tea":
        raise SkillError("unknown_item", "we sell only tea")
    return Price(euros=3.5 * count)


@skill(domain="shop", effect="read")
async def inspect(call: Call) -> dict[str, str | int | None]:
    """Which SDK runs this code, and what it knows of the call."""
    return {"sdk": skillway.__path__[0], "process": os.getpid(), "caller": call.caller, "key": call.idempotency_key}


@skill(domain="shop", injected=["tenant"], errors={"card_declined": {}})
def charge(order: str, tenant: str, euros: float = 1, note: str = "", slow: bool = False) -> dict[str, str]:
    """Charges the customer for an order. A slow charge lasts as long as the file `bank-busy` is there."""
    add_to_ledger(f"charge:{order}")
    while slow and (FOLDER / "bank-busy").exists():
        time.sleep(0.02)
    if euros > 1000:
        raise SkillError("card_declined", "the card does not cover that")
    return {"order": order, "tenant": tenant, "note": note, "worker": WORKER}


@skill(domain="shop", errors={"no_courier": {}})
def ship(order: str) -> str:
    """Sends an order on its way, unless there is a file `no-courier-ORDER`."""
    if (FOLDER / f"no-courier-{order}").exists():
        raise SkillError("no_courier", "nobody can take the parcel")
    add_to_ledger(f"ship:{order}")
    return "shipped"
