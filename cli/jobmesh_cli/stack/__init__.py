"""A whole mesh on one machine: private servers and Jobmesh's processes, under one supervisor."""
