domain: shop
name: buy
version: 1.0.0
description: Charges for an order, and ships it.
input_schema:
  type: object
  required: [order]
  properties:
    order: {type: string}
flow:
  steps:
    - {id: charge, skill: shop.charge, arguments: {order: $.input.order}}
    - {id: ship, skill: shop.ship, arguments: {order: $.input.order}}
  result: {charged_by: $.steps.charge.worker, state: $.steps.ship}
