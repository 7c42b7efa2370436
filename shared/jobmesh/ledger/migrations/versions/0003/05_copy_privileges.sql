-- Gives every role the privileges on a new table that it has on `jobs`. A role that was granted ALL TABLES IN
-- SCHEMA, such as that of a caller of `app.within`, would otherwise lose access to the ledger in a migration.
CREATE PROCEDURE jobmesh.copy_privileges_of_jobs(target regclass) LANGUAGE plpgsql AS $$
DECLARE
    privilege record;
BEGIN
    FOR privilege IN
        SELECT privilege_type AS name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'jobmesh.jobs'::regclass
    LOOP
        EXECUTE 'GRANT ' || privilege.name || ' ON ' || target || ' TO ' || privilege.role;
    END LOOP;
END
$$;
