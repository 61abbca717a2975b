-- A whole batch in one statement, so that no part of it can be sent without the rest.
WITH head AS (
    -- At any other sequence than $1 this breaks the column's NOT NULL, which aborts the transaction.
    UPDATE towline_head SET sequence = CASE WHEN sequence = $1::bigint THEN $2::bigint END, logged = logged + $3::bigint
    RETURNING logged
), log AS (
    INSERT INTO towline_commits SELECT $1, $2, logged, $4::bytea FROM head WHERE $4 IS NOT NULL
), old_log AS (
    -- The log keeps $5 bytes, and up to $24 of the commits after the sequence $23. It is trimmed once in each 32nd of $5.
    DELETE FROM towline_commits
    WHERE (SELECT logged / ($5::bigint / 32) <> (logged - $3) / ($5 / 32) FROM head)
      AND logged < (SELECT logged - $5 FROM head)
      AND (sequence <= $23::bigint OR logged < (SELECT logged - $24::bigint FROM head))
), given AS (
    SELECT * FROM unnest($6::text[], $7::text[], $8::text[], $9::bytea[]) AS given (kind, workspace, key, value)
), records AS (
    INSERT INTO towline_records SELECT kind, workspace, key, value FROM given WHERE value IS NOT NULL
    ON CONFLICT (kind, workspace, key) DO UPDATE SET value = excluded.value
), old_records AS (
    DELETE FROM towline_records
    WHERE (kind, workspace, key) IN (SELECT kind, workspace, key FROM given WHERE value IS NULL)
), bundles AS (
    INSERT INTO towline_bundles SELECT * FROM unnest($10::bytea[], $11::bytea[])
    ON CONFLICT (digest) DO UPDATE SET data = excluded.data
), old_bundles AS (
    DELETE FROM towline_bundles WHERE digest = ANY ($12::bytea[])
), old_facts AS (
    -- Locked in the order in which they are written, or the two could deadlock.
    DELETE FROM towline_facts WHERE (workspace, cluster) IN (
        SELECT workspace, cluster FROM towline_facts
        WHERE (workspace, cluster) IN (SELECT * FROM unnest($25::text[], $26::text[]))
        ORDER BY workspace, cluster FOR UPDATE
    )
), old_events AS (
    DELETE FROM towline_events WHERE workspace = ANY ($13::text[])
), events AS (
    INSERT INTO towline_events SELECT * FROM unnest(
        $14::text[], $15::bigint[], $16::bigint[], $17::text[], $18::text[], $19::text[], $20::text[], $21::text[]
    )
)
SELECT pg_notify('towline', $22::text) FROM head
