-- The dispatcher that admits the queue's jobs in place of the leader, and until when. Without a name, the time
-- says how long the queue stays with the leader.
ALTER TABLE jobmesh.queues ADD COLUMN dispatcher text, ADD COLUMN dispatcher_until timestamptz;
