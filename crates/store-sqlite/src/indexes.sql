-- No index is declared inside a table, so that a repair can drop and rebuild all of them.
CREATE UNIQUE INDEX trees_by_id ON trees (id);
CREATE INDEX trees_by_queue ON trees (queue, due_at, id) WHERE queue IS NOT NULL AND due_at IS NOT NULL;
CREATE UNIQUE INDEX agents_by_id ON agents (id);
CREATE INDEX agents_by_tree ON agents (tree, is_root, updated_at, id);
CREATE INDEX agents_by_time ON agents (is_root, updated_at, id);
CREATE INDEX agents_by_project ON agents (project, is_root, updated_at, id);
CREATE INDEX agents_by_status ON agents (status, is_root, updated_at, id);
CREATE INDEX agents_by_project_status ON agents (project, status, is_root, updated_at, id);
CREATE UNIQUE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_agent ON runs (agent, turn, id);
CREATE INDEX runs_by_tree ON runs (tree, turn, id);
CREATE INDEX runs_by_turn ON runs (turn, id);
CREATE UNIQUE INDEX events_by_run ON events (run, idx) WHERE marked;
CREATE UNIQUE INDEX events_by_key ON events (run, key) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX blobs_by_id ON blobs (tree, id);
CREATE UNIQUE INDEX entries_by_key ON entries (namespace, key);
CREATE INDEX leases_by_fence ON leases (fence);
