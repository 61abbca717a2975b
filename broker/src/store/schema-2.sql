-- The facts that no decision reads, in protobuf. They are written apart from commits.
CREATE TABLE facts (
    workspace TEXT NOT NULL,
    cluster TEXT NOT NULL,
    -- The session that reported them. An earlier one cannot replace them.
    session INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (workspace, cluster)
) STRICT;
