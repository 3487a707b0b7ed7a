skill: shipping.quote
scenarios:
  - name: priced by country and weight
    repeat: 5
    cases:
      - arguments: {country: DE, weight_kg: 1}
        expect: {result: {price_eur: 5.0}}
      - arguments: {country: FR, weight_kg: 10}
        expect: {result: {price_eur: 11.0}}

  - name: express
    arguments: {country: DE, weight_kg: 1, speed: express}
    expect: {result: {price_eur: 10.0, days: 1}}

  - name: an unknown country is refused
    arguments: {country: AQ, weight_kg: 1}
    expect: {error: no_route}
