UPDATE skillway_calls
SET sequence = $3, router = $4, due = now() + $5 * interval '1 ms', record = $7, is_open = $8, waiting = $9,
    -- Left as it is while the call keeps its deadline, which spares the index a write.
    expires = CASE WHEN $4 IS NULL OR now() + ($6 - 1000) * interval '1 ms' > expires
        THEN now() + $6 * interval '1 ms' ELSE expires END
WHERE key = $1 AND holder = $2 AND sequence <= $3 AND record IS NOT NULL
-- A crash must not lose this commit, whatever the server's default is.
RETURNING CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
