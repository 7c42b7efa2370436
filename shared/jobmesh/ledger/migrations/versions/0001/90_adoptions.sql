-- Written with an adopted job, and deleted once its result is in JOBMESH_RESULT_BACKEND.
CREATE TABLE jobmesh.owed_results (
    job text COLLATE "C" PRIMARY KEY REFERENCES jobmesh.jobs ON DELETE CASCADE
);
