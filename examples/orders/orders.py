"""An order look-up. The model gives an order number and gets words that it can pass on; the SQL stays here."""

import sqlite3
from contextlib import closing
from typing import Annotated

from pydantic import BaseModel, Field

from skillway import SkillError, skill

SAMPLE_DATA = """
create table orders (id text primary key, st integer, eta text, total_cents integer);
insert into orders values ('A1001', 2, '2026-12-28', 4250), ('A1002', 0, null, 1999), ('A1003', 3, null, 800);
"""
STATES = ["waiting for payment", "being packed", "on its way", "delivered"]


class Order(BaseModel):
    order_number: str
    status: str = Field(description="In words for the customer.")
    expected_on: str | None
    total: str


@skill(
    domain="order",
    effect="read",
    when_to_use="The user asks where an order is, or what it cost.",
    qos={"p95_latency_ms": 3000, "availability": "99%"},
    semantics=[{"promise": "No state code is shown.", "scenario": "gives each state in words for the customer"}],
    errors={"order_not_found": {"hint": "Ask the user to check the order number."}},
)
def look_up(order_number: Annotated[str, Field(pattern=r"^A\d{4}$")]) -> Order:
    """Says how far an order has come.

    Args:
        order_number: As on the receipt, such as A1001.
    """
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SAMPLE_DATA)
        row = database.execute("select st, eta, total_cents from orders where id = ?", [order_number]).fetchone()
    if row is None:
        raise SkillError("order_not_found", f"there is no order {order_number}")
    state, eta, cents = row
    return Order(order_number=order_number, status=STATES[state], expected_on=eta, total=f"{cents / 100:.2f} EUR")
