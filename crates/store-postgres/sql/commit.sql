-- Commits. Each is one CALL that ends its own transaction, so no lock is held while the server
-- waits for a client.
--
-- `IS NOT DISTINCT FROM` marks a condition that must not influence the choice of index.

-- Checks the preconditions of a commit to `_tree`. Returns the zero-based index of the first guard
-- in `_guards` that fails, and the reason. Guards are listed in the order of reporting.
CREATE FUNCTION abide.first_unmet(_tree text, _guards jsonb, OUT outcome text, OUT guard integer)
LANGUAGE plpgsql AS $$
DECLARE
    g record;
    _home text;
    _version bigint;
BEGIN
    guard := 0;
    FOR g IN SELECT * FROM jsonb_to_recordset(_guards)
        AS (subject text, id text, key text, expect text, version bigint, puts boolean)
    LOOP
        CASE g.subject
        WHEN 'agent' THEN
            SELECT tree, version INTO _home, _version FROM abide.agents WHERE id = g.id;
        WHEN 'run' THEN
            SELECT tree, version INTO _home, _version FROM abide.runs WHERE id = g.id;
        WHEN 'event' THEN
            SELECT _tree, 0 INTO _home, _version FROM abide.events
            WHERE run_no = (SELECT no FROM abide.runs
                            WHERE id = g.id AND tree IS NOT DISTINCT FROM _tree)
              AND key = g.key;
        WHEN 'blob' THEN
            SELECT _tree, 0 INTO _home, _version FROM abide.blobs WHERE tree = _tree AND id = g.id;
        WHEN 'entry' THEN
            SELECT _tree, version INTO _home, _version FROM abide.entries
            WHERE namespace = g.id AND key = g.key;
        END CASE;
        IF _home <> _tree THEN
            _version := NULL;
        END IF;
        outcome := CASE
            WHEN _home <> _tree AND g.puts THEN 'exists'
            WHEN g.expect = 'absent' AND _version IS NOT NULL THEN 'exists'
            WHEN g.expect = 'present' AND _version IS NULL THEN 'missing'
            WHEN g.version <> _version THEN 'changed'
        END;
        EXIT WHEN outcome IS NOT NULL;
        guard := guard + 1;
    END LOOP;
END $$;

-- Applies changes whose guards have passed to the locked tree `t`, and returns its new row.
CREATE FUNCTION abide.apply(t abide.trees, _changes jsonb, _blobs bytea[]) RETURNS abide.trees
LANGUAGE plpgsql AS $$
DECLARE
    c record;
    _run_no bigint;
BEGIN
    FOR c IN SELECT * FROM jsonb_to_recordset(_changes) AS (
        op text, id text, parent text, origin text, project text, status text, agent text,
        turn bigint, kind text, key text, at_ms bigint, body text, blob integer)
    LOOP
        CASE c.op
        WHEN 'append' THEN
            t.last_seq := t.last_seq + 1;
            INSERT INTO abide.events
            SELECT t.no, t.last_seq, r.no,
                   coalesce((SELECT index FROM abide.events WHERE run_no = r.no
                             ORDER BY index DESC LIMIT 1), 0) + 1,
                   c.at_ms, c.kind, c.key, c.body
            FROM abide.runs r WHERE r.id = c.id;
        WHEN 'put_agent' THEN
            INSERT INTO abide.agents AS a
            VALUES (c.id, t.id, t.revision, c.parent, c.origin, c.project, c.status, c.at_ms, c.body)
            ON CONFLICT (id) DO UPDATE
            SET (version, parent, origin, project, status, updated_ms, body)
                = (t.revision, c.parent, c.origin, c.project, c.status, c.at_ms, c.body)
            WHERE a.tree = t.id;
        WHEN 'put_run' THEN
            INSERT INTO abide.runs AS r (id, tree, version, agent, turn, status, body)
            VALUES (c.id, t.id, t.revision, c.agent, c.turn, c.status, c.body)
            ON CONFLICT (id) DO UPDATE
            SET (version, agent, turn, status, body) = (t.revision, c.agent, c.turn, c.status, c.body)
            WHERE r.tree = t.id;
        WHEN 'put_blob' THEN
            INSERT INTO abide.blobs AS b VALUES (t.id, c.id, _blobs[c.blob])
            ON CONFLICT (tree, id) DO UPDATE SET data = excluded.data WHERE b.data <> excluded.data;
        WHEN 'set_queue' THEN
            t.queue := c.project;
        WHEN 'set_due' THEN
            t.due_ms := c.at_ms;
        WHEN 'delete_agent' THEN
            DELETE FROM abide.agents WHERE id = c.id AND tree IS NOT DISTINCT FROM t.id;
            FOR _run_no IN DELETE FROM abide.runs
                WHERE agent = c.id AND tree IS NOT DISTINCT FROM t.id RETURNING no
            LOOP
                DELETE FROM abide.events WHERE run_no = _run_no;
            END LOOP;
        WHEN 'delete_run' THEN
            DELETE FROM abide.runs WHERE id = c.id AND tree IS NOT DISTINCT FROM t.id
            RETURNING no INTO _run_no;
            DELETE FROM abide.events WHERE run_no = _run_no;
        WHEN 'delete_events' THEN
            DELETE FROM abide.events WHERE run_no =
                (SELECT no FROM abide.runs WHERE id = c.id AND tree IS NOT DISTINCT FROM t.id);
        WHEN 'delete_blob' THEN
            DELETE FROM abide.blobs WHERE tree = t.id AND id = c.id;
        END CASE;
        IF c.op IN ('put_agent', 'put_run') AND NOT FOUND THEN
            -- When the commit is retried, its guards report the conflict.
            RAISE serialization_failure USING MESSAGE = 'another tree has just taken the id';
        END IF;
    END LOOP;
    RETURN t;
END $$;

-- Applies any commit to a tree. `_kind` is `delete` (deletes the whole tree), `create` (puts the
-- root agent), `append` (its own preconditions stop it from applying twice) or `change`.
CREATE PROCEDURE abide.commit_tree(
    _tree text, _id bigint, _kind text, _fence bigint, _after bigint, _skip bigint,
    _guards jsonb, _changes jsonb, _blobs bytea[],
    INOUT outcome text = NULL, INOUT guard integer = NULL,
    INOUT new_revision bigint = NULL, INOUT new_seq bigint = NULL)
LANGUAGE plpgsql AS $$
DECLARE
    t abide.trees;
    _scope text := 'tree:' || _tree;
BEGIN
    -- begin_write
    SET LOCAL lock_timeout = '10s';
    -- A tree that does not exist yet is locked by inserting its row at revision 0.
    LOOP
        SELECT * INTO t FROM abide.trees WHERE id = _tree FOR UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO abide.trees (id) VALUES (_tree) ON CONFLICT DO NOTHING RETURNING * INTO t;
        EXIT WHEN FOUND;
    END LOOP;

    SELECT revision, last_seq INTO new_revision, new_seq FROM abide.receipts
    WHERE scope = _scope AND id = _id;
    IF FOUND THEN
        outcome := 'done';
    ELSIF t.append_id = _id THEN
        SELECT 'done', t.append_revision, t.append_seq INTO outcome, new_revision, new_seq;
    ELSIF t.revision = 0 AND _kind = 'delete' THEN
        NULL;
    ELSIF _fence IS NOT NULL AND _fence IS DISTINCT FROM t.fence THEN
        outcome := 'lease_lost';
    ELSIF t.revision = 0 AND _kind <> 'create' THEN
        outcome := 'no_tree';
    ELSIF _after <> t.last_seq THEN
        SELECT 'behind', t.last_seq INTO outcome, new_seq;
    ELSE
        SELECT * INTO outcome, guard FROM abide.first_unmet(_tree, _guards);
    END IF;
    IF outcome IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;

    IF _kind = 'delete' THEN
        DELETE FROM abide.events WHERE tree_no = t.no;
        DELETE FROM abide.runs WHERE tree = _tree;
        DELETE FROM abide.agents WHERE tree = _tree;
        DELETE FROM abide.blobs WHERE tree = _tree;
        DELETE FROM abide.receipts WHERE scope = _scope AND revision > 0;
        DELETE FROM abide.trees WHERE id = _tree;
        t.revision := 0;
        t.last_seq := 0;
    ELSE
        t.revision := t.revision + 1;
        t.last_seq := t.last_seq + _skip;
        t := abide.apply(t, _changes, _blobs);
        IF _kind = 'append' THEN
            t.append_id := _id;
            t.append_revision := t.revision;
            t.append_seq := t.last_seq;
        END IF;
        UPDATE abide.trees
        SET (revision, last_seq, queue, due_ms, append_id, append_revision, append_seq)
            = (t.revision, t.last_seq, t.queue, t.due_ms, t.append_id, t.append_revision, t.append_seq)
        WHERE id = _tree;
    END IF;
    IF _kind <> 'append' THEN
        INSERT INTO abide.receipts VALUES (_scope, _id, t.revision, t.last_seq);
    END IF;
    COMMIT;

    -- NOTIFY holds a server-wide lock until its transaction ends, so it runs after the sync.
    PERFORM pg_notify('abide', 'tree:' || _tree);
    IF t.due_ms IS NOT NULL AND (t.fence IS NULL OR t.expires_ms <= abide.now_ms()) THEN
        PERFORM pg_notify('abide', 'queues');
    END IF;
    SELECT 'done', t.revision, t.last_seq INTO outcome, new_revision, new_seq;
END $$;

-- Applies owners' conditional appends to many trees with one sync. The first five arrays have one
-- element per commit, sorted by tree so that batches cannot deadlock. The others have one element
-- per event. An event's rank is its position, from 1, among its commit's events for the same run.
--
-- This procedure never reports why a commit failed. The client resends a commit to `commit_tree` if
-- its revision is returned as 0, and resends every commit if the call fails.
CREATE PROCEDURE abide.append(
    _trees text[], _ids bigint[], _fences bigint[], _afters bigint[], _counts bigint[],
    _commits bigint[], _seqs bigint[], _ranks bigint[],
    _runs text[], _kinds text[], _keys text[], _times bigint[], _payloads text[],
    INOUT revisions bigint[] = NULL)
LANGUAGE plpgsql AS $$
DECLARE
    _tree_no bigint;
    _revision bigint;
    _tree_nos bigint[];
BEGIN
    -- begin_write
    -- One busy tree must not hold up the others.
    SET LOCAL lock_timeout = '100ms';
    FOR c IN 1 .. cardinality(_trees) LOOP
        UPDATE abide.trees
        SET revision = revision + 1, last_seq = last_seq + _counts[c], append_id = _ids[c],
            append_revision = revision + 1, append_seq = last_seq + _counts[c]
        WHERE id = _trees[c] AND fence IS NOT DISTINCT FROM _fences[c] AND last_seq = _afters[c]
          AND append_id IS DISTINCT FROM _ids[c]
        RETURNING no, revision INTO _tree_no, _revision;
        _tree_nos[c] := _tree_no;
        revisions[c] := coalesce(_revision, 0);
    END LOOP;
    -- Starting a statement costs more than inserting a row, so one statement inserts all the
    -- events. An event whose run is not in its tree gets a NULL `run_no`, which is an error.
    INSERT INTO abide.events
    SELECT _tree_nos[_commits[e]], _seqs[e], r.no,
           coalesce((SELECT index FROM abide.events WHERE run_no = r.no
                     ORDER BY index DESC LIMIT 1), 0) + _ranks[e],
           _times[e], _kinds[e], _keys[e], _payloads[e]
    FROM generate_subscripts(_runs, 1) e
    LEFT JOIN LATERAL (
        SELECT no FROM abide.runs
        WHERE id = _runs[e] AND tree IS NOT DISTINCT FROM _trees[_commits[e]] LIMIT 1
    ) r ON true
    WHERE _tree_nos[_commits[e]] IS NOT NULL;
    COMMIT;
END $$;

CREATE PROCEDURE abide.commit_entries(
    _id bigint, _guards jsonb, _changes jsonb,
    INOUT outcome text = NULL, INOUT guard integer = NULL,
    INOUT new_revision bigint = NULL, INOUT new_seq bigint = 0)
LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    -- begin_write
    SET LOCAL lock_timeout = '10s';
    PERFORM FROM abide.abide_store WHERE format = 1 FOR UPDATE;
    SELECT 'done', revision INTO outcome, new_revision FROM abide.receipts
    WHERE scope = 'entries' AND id = _id;
    IF NOT FOUND THEN
        SELECT * INTO outcome, guard FROM abide.first_unmet('', _guards);
    END IF;
    IF outcome IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;

    UPDATE abide.abide_store SET entries_revision = entries_revision + 1 WHERE format = 1
    RETURNING 'done', entries_revision INTO STRICT outcome, new_revision;
    FOR c IN SELECT * FROM jsonb_to_recordset(_changes) AS (namespace text, key text, value text)
    LOOP
        IF c.value IS NULL THEN
            DELETE FROM abide.entries WHERE namespace = c.namespace AND key = c.key;
        ELSE
            INSERT INTO abide.entries VALUES (c.namespace, c.key, new_revision, c.value)
            ON CONFLICT (namespace, key) DO UPDATE SET version = new_revision, value = c.value;
        END IF;
    END LOOP;
    INSERT INTO abide.receipts VALUES ('entries', _id, new_revision, 0);
    COMMIT;
END $$;
