# yaml-language-server: $schema=../../docs/contract.schema.json
name: get_exchange_rate
version: 1.0.0
description: What one unit of a currency is worth in others, by the European Central Bank's daily rates.
input_schema:
  type: object
  required: [base]
  properties:
    base: {type: string, pattern: "^[A-Z]{3}$", description: "A currency code, such as EUR."}
endpoints:
  - url: https://api.frankfurter.dev/v1/latest
    result: $.rates
    timeout_ms: 3000
fallback:
  - cache: {max_age_ms: 3600000}
