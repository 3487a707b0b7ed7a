skill: shop.price
caller:
  inject: {tenant: acme}
scenarios:
  - name: gives the price of two
    arguments: {item: tea, count: 2}
    expect:
      result: {euros: 7}
selection:
  - say: What is the price of this item?
    expect: {skill: shop.price}
