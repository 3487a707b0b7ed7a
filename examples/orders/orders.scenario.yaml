format: 1
skill: order.look_up

scenarios:
  - name: gives each state in words for the customer
    cases:
      - arguments: {order_number: A1001}
        expect: {result: {status: on its way, expected_on: "2026-12-28", total: 42.50 EUR}}
      - arguments: {order_number: A1002}
        expect: {result: {status: waiting for payment, expected_on: null}}
      - arguments: {order_number: A1003}
        expect: {result: {status: delivered}}
  - name: says when there is no such order
    arguments: {order_number: A9999}
    expect: {error: order_not_found, contains: A9999}
  - name: lets no SQL through
    arguments: {order_number: "' or 1=1"}
    expect: {error: invalid_parameters}

selection:
  - say: Where is my order A1001?
    expect: {arguments: {order_number: A1001}}
  - say: What did order A1003 cost?
    expect: {arguments: {order_number: A1003}}
  - say: Has my order shipped yet?
    expect: {clarify: true}
  - say: Thanks, that is all for today.
    expect: {no_call: true}
