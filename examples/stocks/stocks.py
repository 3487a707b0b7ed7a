"""A stock price, from a made-up feed.

A guard keeps a stale price from passing for a live one. The feed leaves out the currency for home
listings, so the contract gives it a default, and the router flags each answer that it had to fill.
"""

from typing import Any

from skillway import SkillError, skill

FEED: dict[str, dict[str, Any]] = {
    "NORD": {"market": "Oslo", "quote": {"price": 212.4, "currency": "NOK"}},
    "ACME": {"market": "New York", "quote": {"price": 87.15}},
    "KOYO": {"market": "Tokyo", "quote": {"price": 3120.0, "currency": "JPY"}},
}
OPEN_MARKETS = {"Oslo", "New York"}

QUOTE = {
    "type": "object",
    "required": ["price", "currency"],
    "properties": {"price": {"type": "number"}, "currency": {"type": "string", "default": "USD"}},
}
ERRORS = {
    "unknown_symbol": {"hint": f"The symbols are {', '.join(FEED)}."},
    "market_closed": {"hint": "Tell the user that there is no live price until it opens."},
}


def market_is_open(symbol: str) -> None:
    if symbol not in FEED:
        raise SkillError("unknown_symbol", f"{symbol} is not listed")
    if (market := FEED[symbol]["market"]) not in OPEN_MARKETS:
        raise SkillError("market_closed", f"the {market} market is closed")


@skill(domain="stock", effect="read", guard=market_is_open, output_schema=QUOTE, errors=ERRORS)
def price(symbol: str) -> dict[str, Any]:
    """The live price of one share.

    Args:
        symbol: Its ticker symbol, such as ACME.
    """
    return dict(FEED[symbol]["quote"])
