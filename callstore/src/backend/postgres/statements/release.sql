INSERT INTO skillway_calls AS stored (key, holder, sequence, due, expires)
VALUES ($1, $2, 0, now(), now() + interval '10 minutes')
ON CONFLICT (key) DO UPDATE SET router = NULL, record = NULL, is_open = false, expires = excluded.expires
WHERE stored.holder = excluded.holder
