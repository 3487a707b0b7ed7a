"""Skills whose calls leave a record. Files whose names start with `mark` carry signals both ways."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from skillway import SkillError, skill


class Item(BaseModel):
    number: int
    name: str


class Stock(BaseModel):
    items: list[Item]


class Receipt(BaseModel):
    amount: int


def stock() -> Stock:
    # The characters take several bytes each, so that some cuts would fall inside one.
    return Stock(items=[Item(number=number, name=f"茶壶 {number}") for number in range(10_000)])


def record_start(mark: str) -> None:
    with open(f"{mark}.begun", "a") as starts:
        starts.write("begun\n")


async def hold(mark: str) -> None:
    record_start(mark)
    try:
        while not Path(f"{mark}.go").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        Path(f"{mark}.cancelled").touch()
        raise


@skill(domain="shop", effect="read", max_result_bytes=4000)
def items() -> Stock:
    """Everything that is for sale."""
    return stock()


@skill(domain="shop", effect="read", job={"wait_ms": 0}, max_result_bytes=4000)
async def stocktake(mark: str) -> Stock:
    """A job with a long result."""
    await hold(mark)
    return stock()


@skill(domain="shop", effect="read", job={"wait_ms": 0})
async def export(mark: str) -> dict[str, int]:
    """A job that ends once the file MARK.go exists."""
    await hold(mark)
    return {"rows": 3}


@skill(domain="shop")
async def pay(mark: str) -> str:
    """A write with no settings, which ends once the file MARK.go exists."""
    await hold(mark)
    return "paid"


@skill(domain="shop", job={"wait_ms": 0})
async def pay_suppliers(mark: str) -> str:
    """A job that writes."""
    await hold(mark)
    return "paid"


@skill(
    domain="shop",
    idempotency={"key": ["$.input.mark"]},
    approval={"when": "input.amount > 200", "scope": "refunds:approve"},
)
def refund(mark: str, amount: int) -> Receipt:
    """Pays money back."""
    record_start(mark)
    return Receipt(amount=amount)


@skill(domain="shop")
def charge(mark: str) -> str:
    """The first step of `shop.checkout`."""
    record_start(mark)
    return "charged"


@skill(domain="shop")
def ship(mark: str) -> str:
    """The second step, which refuses until the file MARK.go exists."""
    if not Path(f"{mark}.go").exists():
        raise SkillError("no_courier", "no courier is free")
    return "shipped"
