SELECT record, router IS NOT NULL AND (due < now() OR NOT EXISTS (
    SELECT FROM skillway_shared AS present
    WHERE present.kind = 'routers' AND present.name = router AND present.expires > now()
))
FROM skillway_calls
WHERE key = $1 AND record IS NOT NULL AND expires >= now()
