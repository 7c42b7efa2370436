-- Revision 0002 did not record which jobs were debounced. A dead or cancelled job counts as superseded if the
-- newest job with its key has other arguments. The jobs with one `args:` key, which `unique=True` derives, have
-- equal arguments even if their text differs.
WITH batch AS (
    SELECT id FROM jobmesh.jobs WHERE id > $1 ORDER BY id LIMIT 1000
), changed AS (
    UPDATE jobmesh.jobs j SET has_successor = true
    WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND state IN ('dead', 'cancelled')
      AND (unique_key !~ '^args:[0-9a-f]{32}$') IS TRUE
      AND (SELECT seq > j.seq AND (args::text, positional::text) IS DISTINCT FROM (j.args::text, j.positional::text)
           FROM ((SELECT seq, args, positional FROM jobmesh.jobs
                  WHERE (unique_key, client, type, coalesce(app, '')) = (j.unique_key, j.client, j.type, coalesce(j.app, ''))
                    AND finished_at IS NOT NULL AND NOT has_successor
                  ORDER BY debounced DESC, seq DESC LIMIT 1)
                 UNION ALL
                 SELECT seq, args, positional FROM jobmesh.jobs
                 WHERE (unique_key, client, type, coalesce(app, '')) = (j.unique_key, j.client, j.type, coalesce(j.app, ''))
                   AND finished_at IS NULL) AS candidates
           ORDER BY seq DESC LIMIT 1)
)
SELECT max(id) FROM batch
