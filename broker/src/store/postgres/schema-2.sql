-- Format 2 changes no table. Its records have fields that a broker of format 1 would drop, so that must not open it.
SELECT 1
