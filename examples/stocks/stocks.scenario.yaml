format: 1
skill: stock.price

scenarios:
  - name: quotes in the listing's currency
    arguments: {symbol: NORD}
    expect: {result: {price: 212, currency: NOK}, tolerance: 1%}
  - name: fills in the home currency
    arguments: {symbol: ACME}
    expect: {result: {currency: USD}}
  - name: gives no stale price
    arguments: {symbol: KOYO}
    expect: {error: market_closed}
  - name: says when a symbol is not listed
    arguments: {symbol: NONE}
    expect: {error: unknown_symbol}

selection:
  - say: What is the share price of ACME?
    expect: {arguments: {symbol: ACME}}
  - say: Give me a live quote for the ticker NORD.
    expect: {arguments: {symbol: NORD}}
  - say: Tell me a joke.
    expect: {no_call: true}
