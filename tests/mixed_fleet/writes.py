"""Keyed writes that remember their answers, so that they can be repeated on another release."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass


@dataclass
class Write:
    skill: str
    arguments: dict
    door: str = "http"
    expected_error: str | None = None
    first_answer: dict | None = None

    @property
    def order(self):
        return self.arguments["order"]

    def ledger_entries(self):
        steps = ["charge", "ship"] if self.skill == "shop.buy" else ["charge"]
        return [f"{step}:{self.order}" for step in steps]

    def send(self, client, door=None):
        return client.call(self.skill, self.arguments, door or self.door, headers={"idempotency-key": self.order})


def answer_in(reply):
    """The part of a reply that every door gives."""
    return {field: reply.get(field) for field in ["ok", "result", "error", "detail"]}


# Between them, these cover each form in which arguments are digested and answers are stored.
KINDS = [
    lambda order: Write("shop.charge", {"order": order}),
    lambda order: Write("shop.charge", {"order": order, "euros": 2.50, "note": "čaj, 茶 🍵"}, door="grpc"),
    lambda order: Write("shop.charge", {"order": order, "euros": 3}, door="mcp"),
    # The router repairs this number.
    lambda order: Write("shop.charge", {"order": order, "euros": "4"}),
    # An answer over 4 KiB has a record of its own.
    lambda order: Write("shop.charge", {"order": order, "note": "long " * 1000}),
    lambda order: Write("shop.charge", {"order": order, "euros": 5000}, expected_error="card_declined"),
    lambda order: Write("shop.buy", {"order": order}),
]


class Writes:
    """Any number of threads may use it. Each method that makes a call asserts its outcome."""

    def __init__(self):
        self.answered = []
        self.repeated = []
        self._numbers = itertools.count()
        self._random = random.Random(0)

    def new_order(self):
        return f"order-{next(self._numbers)}"

    def new_charge(self, **arguments):
        return Write("shop.charge", {"order": self.new_order(), **arguments})

    def send(self, client, write):
        reply = write.send(client)
        assert reply.get("error") == write.expected_error, (write, reply)
        write.first_answer = answer_in(reply)
        self.answered.append(write)
        return write

    def send_one_of_each_kind(self, client):
        return [self.send(client, kind(self.new_order())) for kind in KINDS]

    def send_any(self, client):
        self.send(client, self._random.choice(KINDS)(self.new_order()))

    def repeat(self, client, write):
        reply = write.send(client, door="http")
        assert answer_in(reply) == write.first_answer, (write, reply)
        assert reply["meta"]["replayed"], (write, reply)
        self.repeated.append(write)

    def repeat_any(self, client):
        self.repeat(client, self._random.choice(self.answered))

    def assert_each_ran_once(self, ledger):
        assert ledger.runs() == Counter(entry for write in self.answered for entry in write.ledger_entries())
