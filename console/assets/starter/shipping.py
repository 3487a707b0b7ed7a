from typing import Annotated, Literal

from pydantic import BaseModel, Field

from skillway import SkillError, skill

BASE_EUR = {"DE": 4.5, "FR": 6.0, "NO": 11.0}


class Quote(BaseModel):
    price_eur: float
    days: int = Field(description="Working days on the way.")


@skill(
    domain="shipping",
    version="1.0.0",
    effect="read",
    when_to_use="The user asks what a parcel costs to send.",
    errors={"no_route": {"hint": "Offer DE, FR or NO."}},
    qos={"p95_latency_ms": 400, "availability": "99%"},
    semantics=[
        {"promise": "Express costs double.", "scenario": "express"},
    ],
)
def quote(
    country: Annotated[str, Field(examples=["DE"])],
    weight_kg: Annotated[float, Field(gt=0, le=30)],
    speed: Literal["standard", "express"] = "standard",
) -> Quote:
    """Prices a parcel. The figures are made up.

    Args:
        country: Where it goes, as two letters.
    """
    if country not in BASE_EUR:
        raise SkillError("no_route", f"nothing goes to {country}")
    price = BASE_EUR[country] + 0.5 * weight_kg
    if speed == "express":
        return Quote(price_eur=2 * price, days=1)
    return Quote(price_eur=price, days=4)
