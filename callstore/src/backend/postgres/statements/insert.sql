INSERT INTO skillway_calls AS stored (key, holder, sequence, router, due, expires, record, is_open, waiting)
SELECT $1, $2, $3, $4, now() + $5 * interval '1 ms', now() + $6 * interval '1 ms', $7, $8, $9
FROM skillway_store WHERE closed_to < $10
ON CONFLICT (key) DO UPDATE
SET (holder, sequence, router, due, expires, record, is_open, waiting) =
    (excluded.holder, excluded.sequence, excluded.router, excluded.due, excluded.expires, excluded.record,
     excluded.is_open, excluded.waiting)
WHERE stored.expires < now() OR (stored.record IS NULL AND stored.holder <> excluded.holder)
-- A crash must not lose this commit, whatever the server's default is.
RETURNING CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
