-- The job's first attempt was claimed before a slot was free, and is not yet known to have started.
-- It means nothing once `attempt` is above 1.
ALTER TABLE jobmesh.jobs ADD COLUMN claimed_ahead boolean NOT NULL DEFAULT false;

-- It was cancelled during that time, by someone who wants a job that has started left to finish.
ALTER TABLE jobmesh.jobs ADD COLUMN cancel_if_unstarted boolean NOT NULL DEFAULT false;

-- Equal to `lease_until` for a worker that reads messages with several jobs. A flag would outlive a rollback,
-- since a worker of revision 0001 takes over the row of its name and leaves this column as it is.
ALTER TABLE jobmesh.workers ADD COLUMN reads_bundles_until timestamptz;
