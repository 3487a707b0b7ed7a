format: 1
skill: report.daily

scenarios:
  # A write: it adds a line to outbox.txt. On a running fleet it needs --allow-writes.
  - name: sends the day's total
    arguments: {day: "2026-12-25", to: sales@example.com}
    expect:
      result: {summary: 3 sales came to 41.50., sent_to: sales@example.com}
  - name: takes no day in words
    arguments: {day: tomorrow, to: sales@example.com}
    expect: {error: invalid_parameters}
  # Each NAME.csv in exports/ must give its NAME.golden.json.
  - name: keeps only whole rows
    skill: report.clean
    samples: exports
    arguments: {text: {$sample: text}}
  - name: returns the recipient
    skill: report.send
    arguments: {to: sales@example.com, text: A test.}
    expect: {result: sales@example.com}

selection:
  - say: Send a summary of the day's sales for 2026-12-24 to sales@example.com.
    expect: {arguments: {day: "2026-12-24", to: sales@example.com}}
  - say: Download the sales of 2026-12-24 as CSV.
    expect: {skill: report.download, arguments: {day: "2026-12-24"}}
  - say: Download yesterday's sales as CSV.
    expect: {not_skill: report.send}
