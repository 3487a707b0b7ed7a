# yaml-language-server: $schema=../../docs/contract.schema.json
domain: refund
name: take_back
version: 1.0.0
description: Takes returned goods back and refunds their price.
when_to_use: The user wants to return items.
input_schema:
  type: object
  required: [order_id, quantity, unit_price, pickup]
  properties:
    order_id: {type: string}
    quantity: {type: integer, minimum: 1}
    unit_price: {type: integer, minimum: 1, description: In whole euros.}
    pickup: {type: boolean, description: Whether a courier must collect them.}
idempotency: {key: $.input.order_id}
flow:
  steps:
    - id: pickup
      skill: refund.book_pickup
      when: input.pickup
      arguments: {order_id: $.input.order_id}
      undo:
        skill: refund.cancel_pickup
        arguments: {order_id: $.input.order_id}
    # Money cannot be taken back, so this step comes last. Its own key and approval hold here too.
    - id: pay
      skill: refund.pay
      arguments:
        order_id: $.input.order_id
        amount: {$expr: input.quantity * input.unit_price}
