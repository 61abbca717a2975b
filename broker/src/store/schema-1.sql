-- The last sequence committed. Each commit compares and swaps it.
CREATE TABLE head (sequence INTEGER NOT NULL) STRICT;
INSERT INTO head VALUES (0);

CREATE TABLE records (
    kind TEXT NOT NULL,
    workspace TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (kind, workspace, key)
) STRICT;

-- Compressed, then encrypted. A digest is salted for its workspace, so workspaces never share one.
CREATE TABLE bundles (digest BLOB PRIMARY KEY, data BLOB NOT NULL) STRICT;

CREATE TABLE events (
    workspace TEXT NOT NULL,
    id INTEGER NOT NULL,
    time INTEGER NOT NULL,
    actor TEXT NOT NULL,
    reason TEXT NOT NULL,
    work TEXT NOT NULL,
    cluster TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (workspace, id)
) STRICT, WITHOUT ROWID;
