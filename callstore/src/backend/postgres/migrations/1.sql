-- One row for each stored call. The columns beside `record` are what statements have to compare.
CREATE TABLE skillway_calls (
    key text COLLATE "C" PRIMARY KEY,
    holder text NOT NULL,
    sequence bigint NOT NULL,
    -- Null once the call is done.
    router text,
    due timestamptz NOT NULL,
    expires timestamptz NOT NULL,
    -- JSON. Null for a key that was freed: the row then only turns away its holder's late insert.
    record text,
    -- The fleet has to see to it that the call ends.
    is_open boolean NOT NULL DEFAULT false,
    -- JSON, while the call waits for approval.
    waiting text
) WITH (fillfactor = 80);
CREATE INDEX skillway_calls_open ON skillway_calls (key) WHERE is_open;
CREATE INDEX skillway_calls_expires ON skillway_calls (expires);

-- What routers keep for each other: that they live, usage, and their shares of keys and quotas.
CREATE TABLE skillway_shared (
    kind text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    revision bigint NOT NULL DEFAULT 1,
    expires timestamptz NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE skillway_history (
    time timestamptz NOT NULL,
    call_id text COLLATE "C" NOT NULL,
    caller text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    session text COLLATE "C",
    "user" text COLLATE "C",
    skill text COLLATE "C" NOT NULL,
    troubled boolean NOT NULL,
    is_feedback boolean NOT NULL,
    -- A line of the call log. It is text, since jsonb would round numbers and refuse \u0000.
    line text NOT NULL
);
CREATE INDEX skillway_history_time ON skillway_history (time);
CREATE INDEX skillway_history_call ON skillway_history (call_id);
CREATE INDEX skillway_history_caller ON skillway_history (caller, time);
CREATE INDEX skillway_history_skill ON skillway_history (skill, time);
CREATE INDEX skillway_history_session ON skillway_history (session, time) WHERE session IS NOT NULL;
CREATE INDEX skillway_history_user ON skillway_history ("user", time) WHERE "user" IS NOT NULL;
CREATE INDEX skillway_history_troubled ON skillway_history (time) WHERE troubled;
