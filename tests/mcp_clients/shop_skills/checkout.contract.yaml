domain: shop
name: checkout
version: 1.0.0
description: Charges for an order and ships it.
input_schema:
  required: [mark]
  properties:
    mark: {type: string}
flow:
  steps:
    - {id: charge, skill: shop.charge, arguments: {mark: $.input.mark}}
    - {id: ship, skill: shop.ship, arguments: {mark: $.input.mark}}
  result: {payment: $.steps.charge, parcel: $.steps.ship}
