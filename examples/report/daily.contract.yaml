# yaml-language-server: $schema=../../docs/contract.schema.json
domain: report
name: daily
version: 1.0.0
description: Sends a one-sentence summary of a day's sales.
input_schema:
  type: object
  required: [day, to]
  properties:
    day: {type: string, format: date}
    to: {type: string, format: email}
flow:
  steps:
    - {id: download, skill: report.download, arguments: {day: $.input.day}}
    - {id: clean, skill: report.clean, arguments: {text: $.steps.download}}
    - {id: summarise, skill: report.summarise, arguments: {sales: $.steps.clean}}
    - {id: send, skill: report.send, arguments: {to: $.input.to, text: $.steps.summarise}}
  result: {summary: $.steps.summarise, sent_to: $.steps.send}
