-- Every run leaves dead entries in the parts of the indexes that hold due trees and unfinished
-- agents, and every claim and listing reads past them. By default, Postgres removes them only once
-- they are a share of the whole table, so those reads would slow down as the store grows.
--
-- A table that already has a threshold is left as it is, because an operator may have chosen it.
-- So is one that this role does not own.
DO $vacuum$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT c.oid::regclass AS name, threshold
        FROM (VALUES ('abide.trees', 1000), ('abide.agents', 5000)) wanted (name, threshold)
        JOIN pg_catalog.pg_class c ON c.oid = wanted.name::regclass
        WHERE coalesce(c.reloptions::text, '') NOT LIKE '%autovacuum_vacuum_threshold%'
          AND pg_catalog.pg_has_role(c.relowner, 'USAGE')
    LOOP
        EXECUTE format('ALTER TABLE %s SET (autovacuum_vacuum_threshold = %s,
            autovacuum_vacuum_scale_factor = 0, vacuum_index_cleanup = true)', t.name, t.threshold);
    END LOOP;
END $vacuum$;
