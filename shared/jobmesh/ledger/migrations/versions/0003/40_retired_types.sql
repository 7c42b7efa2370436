-- The retired types that belonged to no app. Retiring one deletes its row in `types`.
CREATE TABLE jobmesh.retired_types (
    name  text COLLATE "C" PRIMARY KEY,
    queue text COLLATE "C" NOT NULL
);

CALL jobmesh.copy_privileges_of_jobs('jobmesh.retired_types');

-- Revision 0002 left only the audit entry of such a type's registration.
INSERT INTO jobmesh.retired_types (name, queue)
SELECT DISTINCT ON (subject) subject, detail ->> 'queue' FROM jobmesh.audit
WHERE action = 'type.register' AND NOT EXISTS (SELECT FROM jobmesh.types WHERE name = subject)
ORDER BY subject, id DESC;
