-- The facts that no decision reads, in protobuf. They are written apart from commits, without the lock.
CREATE TABLE towline_facts (
    workspace text COLLATE "C" NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    -- The session that reported them. An earlier one cannot replace them.
    session bigint NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (workspace, cluster)
) WITH (fillfactor = 70);

-- Commits are now compressed. Only a broker of format 1 could need the earlier ones, and it stops.
DELETE FROM towline_commits
