-- A debounced call created the job or replaced its arguments. From this revision on, `has_successor` is also
-- set on an ended job when a newer call supersedes it, and forbids its replay.
ALTER TABLE jobmesh.jobs ADD COLUMN debounced boolean NOT NULL DEFAULT false;
