UPDATE skillway_calls
SET holder = $2, sequence = $3, router = $4, due = now() + $5 * interval '1 ms',
    expires = now() + $6 * interval '1 ms', record = $7, is_open = $8, waiting = $9
WHERE key = $1 AND holder = $10 AND sequence = $11 AND record IS NOT NULL
RETURNING 1
