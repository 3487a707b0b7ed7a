"""The steps of the daily report. Sending appends to `outbox.txt`, and fails while a file `mail-down` exists."""

import csv
import datetime
from pathlib import Path

from pydantic import BaseModel

from skillway import Fault, skill


class Sale(BaseModel):
    product: str
    amount: float


@skill(domain="report", effect="read")
def download(day: datetime.date) -> str:
    """One day's sales as CSV, untidy as such exports are. The figures are made up."""
    return f"product,amount\n tea ,{day.day}.50\ncoffee,12\n,\nTea,4\ncocoa,n/a\n"


@skill(domain="report", effect="read")
def clean(text: str) -> list[Sale]:
    """The rows of a sales export that have a product and an amount."""
    rows = [row for row in csv.DictReader(text.splitlines()) if row["amount"].replace(".", "", 1).isdigit()]
    return [Sale(product=row["product"].strip().lower(), amount=float(row["amount"])) for row in rows]


@skill(domain="report", effect="read")
def summarise(sales: list[Sale]) -> str:
    """Sales, in one sentence."""
    return f"{len(sales)} sales came to {sum(sale.amount for sale in sales):.2f}."


# The same message again within a minute is a retry. Later, it may be meant.
@skill(domain="report", effect="write", idempotency={"key": "arguments", "window_ms": 60_000})
def send(to: str, text: str) -> str:
    """Sends a message, and returns its recipient."""
    if Path("mail-down").exists():
        raise Fault("the mail server refused the connection", not_started=True)
    with open("outbox.txt", "a", encoding="utf-8") as outbox:
        outbox.write(f"{to}: {text}\n")
    return to
