"""A scenario's checker: it reads the reply on standard input, and fails by its exit status."""

import json
import sys

reply = json.load(sys.stdin)
base, rates = reply["arguments"]["base"], reply["result"]
if not rates.keys() - {base}:
    sys.exit(f"there is no rate from {base} to another currency")
for currency, rate in rates.items():
    if rate <= 0:
        sys.exit(f"the rate of {currency} is {rate}")
