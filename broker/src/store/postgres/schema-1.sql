-- One row, which every writer locks.
CREATE TABLE towline_head (
    -- How many migrations have run.
    format integer NOT NULL,
    -- The last sequence committed. Each commit compares and swaps it.
    sequence bigint NOT NULL,
    -- The weight of all that was ever put into towline_commits.
    logged bigint NOT NULL
);
INSERT INTO towline_head VALUES (1, 0, 0);

CREATE TABLE towline_records (
    kind text COLLATE "C" NOT NULL,
    workspace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (kind, workspace, key)
) WITH (fillfactor = 70);

-- Compressed, then encrypted, so the server need not try to compress them.
CREATE TABLE towline_bundles (digest bytea PRIMARY KEY, data bytea NOT NULL);
ALTER TABLE towline_bundles ALTER data SET STORAGE EXTERNAL;

CREATE TABLE towline_events (
    workspace text COLLATE "C" NOT NULL,
    id bigint NOT NULL,
    time bigint NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    work text NOT NULL,
    cluster text NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (workspace, id)
);

-- The latest commits, from which brokers learn what the others wrote. They form a chain.
CREATE TABLE towline_commits (
    previous bigint PRIMARY KEY,
    sequence bigint NOT NULL,
    -- towline_head.logged after this commit.
    logged bigint NOT NULL,
    content bytea NOT NULL
);
ALTER TABLE towline_commits ALTER content SET STORAGE EXTERNAL;
