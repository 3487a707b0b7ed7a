format: 1
skill: refund.pay

# These are writes: they add lines to ledger.txt. On a running fleet they need --allow-writes.
scenarios:
  - name: pays a small refund at once
    arguments: {order_id: A1, amount: 40}
    expect: {result: 40 EUR refunded for order A1}
  - name: holds a large refund for approval
    arguments: {order_id: A2, amount: 900}
    expect: {error: call_pending}
  - name: pays no more than the order cost
    arguments: {order_id: A4, amount: 61}
    expect: {error: more_than_paid}
  - name: refunds the price of all returned items
    skill: refund.take_back
    arguments: {order_id: A3, quantity: 2, unit_price: 60, pickup: true}
    expect: {result: 120 EUR refunded for order A3}
  - name: exports the archive
    skill: refund.export
    arguments: {count: 1}
    expect: {result: [{order_id: Z0, amount: 10}]}

selection:
  - say: Refund the customer 40 euros, the money owed on A1.
    expect: {arguments: {order_id: A1, amount: 40}}
  - say: Export 500 past refunds from the archive.
    expect: {skill: refund.export, arguments: {count: 500}}
