format: 1
skill: get_exchange_rate

scenarios:
  # The rates change every day, so a checker judges them. This calls the public API.
  - name: gives a positive rate for other currencies
    arguments: {base: EUR}
    expect: {check: [python3, check_rates.py]}
  - name: refuses what is not a currency code
    arguments: {base: euros}
    expect: {error: invalid_parameters}

selection:
  - say: What is the exchange rate of the EUR today?
    expect: {arguments: {base: EUR}}
  - say: What is one USD worth in other currencies?
    expect: {arguments: {base: USD}}
