ALTER TABLE jobmesh.task_steps
    -- Identifies the step's arguments. Null in a step that revision 0002 stored, which matches by `occurrence`.
    ADD COLUMN digest text,
    -- For a step that ran beside the task's own coroutine: when it finished, on the scale of `position`.
    ADD COLUMN finish_position integer,
    -- The job's last `output.replayable` when the step was saved.
    ADD COLUMN output_count integer,
    -- A call that followed a failure which a replay or a retry has forgotten. A resumption need not reach it.
    ADD COLUMN is_optional boolean NOT NULL DEFAULT false;

-- The piece followed a step that a replay or a retry has forgotten, so the task may emit it again.
ALTER TABLE jobmesh.output ADD COLUMN is_forgotten boolean;

-- A digest would confirm a guess at a sensitive job's arguments, so it is erased with them.
CREATE OR REPLACE FUNCTION jobmesh.erase_steps() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE jobmesh.task_events SET data = NULL, fingerprint = NULL WHERE job = NEW.id;
    UPDATE jobmesh.task_steps SET result = NULL, digest = NULL WHERE job = NEW.id;
    RETURN NULL;
END
$$;
