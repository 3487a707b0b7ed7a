SELECT key FROM skillway_calls
WHERE is_open AND waiting IS NULL AND expires >= now() AND (due < now() OR NOT EXISTS (
    SELECT FROM skillway_shared AS present
    WHERE present.kind = 'routers' AND present.name = router AND present.expires > now()
))
