--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: abide; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA abide;


--
-- Name: append(text[], bigint[], bigint[], bigint[], bigint[], bigint[], bigint[], bigint[], text[], text[], text[], bigint[], text[], bigint[]); Type: PROCEDURE; Schema: abide; Owner: -
--

CREATE PROCEDURE abide.append(IN _trees text[], IN _ids bigint[], IN _fences bigint[], IN _afters bigint[], IN _counts bigint[], IN _commits bigint[], IN _seqs bigint[], IN _ranks bigint[], IN _runs text[], IN _kinds text[], IN _keys text[], IN _times bigint[], IN _payloads text[], INOUT revisions bigint[] DEFAULT NULL::bigint[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    _tree_no bigint;
    _revision bigint;
    _tree_nos bigint[];
BEGIN
    -- Only at this level does a statement see what committed while its row lock was awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan made while a table is tiny is still in use when it is large.
    SET LOCAL enable_seqscan = off;
    -- One busy tree must not hold up the others.
    SET LOCAL lock_timeout = '100ms';
    FOR c IN 1 .. cardinality(_trees) LOOP
        UPDATE "abide".trees
        SET revision = revision + 1, last_seq = last_seq + _counts[c], append_id = _ids[c],
            append_revision = revision + 1, append_seq = last_seq + _counts[c]
        WHERE id = _trees[c] AND fence IS NOT DISTINCT FROM _fences[c] AND last_seq = _afters[c]
          AND append_id IS DISTINCT FROM _ids[c]
        RETURNING no, revision INTO _tree_no, _revision;
        _tree_nos[c] := _tree_no;
        revisions[c] := coalesce(_revision, 0);
    END LOOP;
    -- Starting a statement costs more than a row does, so all the events go in one. An event whose
    -- run is not in its tree gets no `run_no`, which is an error.
    INSERT INTO "abide".events
    SELECT _tree_nos[_commits[e]], _seqs[e], r.no,
           coalesce((SELECT index FROM "abide".events WHERE run_no = r.no
                     ORDER BY index DESC LIMIT 1), 0) + _ranks[e],
           _times[e], _kinds[e], _keys[e], _payloads[e]
    FROM generate_subscripts(_runs, 1) e
    LEFT JOIN LATERAL (
        SELECT no FROM "abide".runs
        WHERE id = _runs[e] AND tree IS NOT DISTINCT FROM _trees[_commits[e]] LIMIT 1
    ) r ON true
    WHERE _tree_nos[_commits[e]] IS NOT NULL;
    COMMIT;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: trees; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.trees (
    id text NOT NULL COLLATE pg_catalog."C",
    no bigint NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    last_seq bigint DEFAULT 0 NOT NULL,
    queue text COLLATE pg_catalog."C",
    due_ms bigint,
    fence bigint,
    holder text,
    expires_ms bigint,
    append_id bigint,
    append_revision bigint,
    append_seq bigint
)
WITH (fillfactor='70');


--
-- Name: apply(abide.trees, jsonb, bytea[]); Type: FUNCTION; Schema: abide; Owner: -
--

CREATE FUNCTION abide.apply(t abide.trees, _changes jsonb, _blobs bytea[]) RETURNS abide.trees
    LANGUAGE plpgsql
    AS $$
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
            INSERT INTO "abide".events
            SELECT t.no, t.last_seq, r.no,
                   coalesce((SELECT index FROM "abide".events WHERE run_no = r.no
                             ORDER BY index DESC LIMIT 1), 0) + 1,
                   c.at_ms, c.kind, c.key, c.body
            FROM "abide".runs r WHERE r.id = c.id;
        WHEN 'put_agent' THEN
            INSERT INTO "abide".agents AS a
            VALUES (c.id, t.id, t.revision, c.parent, c.origin, c.project, c.status, c.at_ms, c.body)
            ON CONFLICT (id) DO UPDATE
            SET (version, parent, origin, project, status, updated_ms, body)
                = (t.revision, c.parent, c.origin, c.project, c.status, c.at_ms, c.body)
            WHERE a.tree = t.id;
        WHEN 'put_run' THEN
            INSERT INTO "abide".runs AS r (id, tree, version, agent, turn, status, body)
            VALUES (c.id, t.id, t.revision, c.agent, c.turn, c.status, c.body)
            ON CONFLICT (id) DO UPDATE
            SET (version, agent, turn, status, body) = (t.revision, c.agent, c.turn, c.status, c.body)
            WHERE r.tree = t.id;
        WHEN 'put_blob' THEN
            INSERT INTO "abide".blobs AS b VALUES (t.id, c.id, _blobs[c.blob])
            ON CONFLICT (tree, id) DO UPDATE SET data = excluded.data WHERE b.data <> excluded.data;
        WHEN 'set_queue' THEN
            t.queue := c.project;
        WHEN 'set_due' THEN
            t.due_ms := c.at_ms;
        WHEN 'delete_agent' THEN
            DELETE FROM "abide".agents WHERE id = c.id AND tree IS NOT DISTINCT FROM t.id;
            FOR _run_no IN DELETE FROM "abide".runs
                WHERE agent = c.id AND tree IS NOT DISTINCT FROM t.id RETURNING no
            LOOP
                DELETE FROM "abide".events WHERE run_no = _run_no;
            END LOOP;
        WHEN 'delete_run' THEN
            DELETE FROM "abide".runs WHERE id = c.id AND tree IS NOT DISTINCT FROM t.id
            RETURNING no INTO _run_no;
            DELETE FROM "abide".events WHERE run_no = _run_no;
        WHEN 'delete_events' THEN
            DELETE FROM "abide".events WHERE run_no =
                (SELECT no FROM "abide".runs WHERE id = c.id AND tree IS NOT DISTINCT FROM t.id);
        WHEN 'delete_blob' THEN
            DELETE FROM "abide".blobs WHERE tree = t.id AND id = c.id;
        END CASE;
        IF c.op IN ('put_agent', 'put_run') AND NOT FOUND THEN
            -- Sent again, the commit meets this in its guards.
            RAISE serialization_failure USING MESSAGE = 'another tree has just taken the id';
        END IF;
    END LOOP;
    RETURN t;
END $$;


--
-- Name: claim(text, text, bigint, text, bigint, text, text, bigint); Type: PROCEDURE; Schema: abide; Owner: -
--

CREATE PROCEDURE abide.claim(IN _tree text, IN _queue text, IN _fence bigint, IN _holder text, IN _ttl_ms bigint, INOUT found_tree text DEFAULT NULL::text, INOUT rival text DEFAULT NULL::text, INOUT rival_expires_ms bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    t "abide".trees;
    _now_ms bigint := "abide".now_ms();
BEGIN
    -- Only at this level does a statement see what committed while its row lock was awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan made while a table is tiny is still in use when it is large.
    SET LOCAL enable_seqscan = off;
    SET LOCAL lock_timeout = '10s';
    IF _tree IS NOT NULL THEN
        SELECT * INTO t FROM "abide".trees WHERE id = _tree FOR UPDATE;
    ELSE
        -- A claim that is sent again gets the tree that it got before, even if the two overlap.
        PERFORM pg_advisory_xact_lock(_fence);
        SELECT * INTO t FROM "abide".trees
        WHERE fence = _fence AND queue IS NOT DISTINCT FROM _queue LIMIT 1 FOR UPDATE;
        IF NOT FOUND THEN
            SELECT * INTO t FROM "abide".trees
            WHERE queue = _queue AND due_ms <= _now_ms AND (fence IS NULL OR expires_ms <= _now_ms)
            ORDER BY due_ms, id LIMIT 1 FOR UPDATE SKIP LOCKED;
        END IF;
    END IF;
    found_tree := t.id;
    IF t.fence <> _fence AND t.expires_ms > "abide".now_ms() THEN
        rival := t.holder;
        rival_expires_ms := t.expires_ms;
        ROLLBACK;
    ELSE
        UPDATE "abide".trees SET fence = _fence, holder = _holder, expires_ms = "abide".now_ms() + _ttl_ms
        WHERE id = t.id;
        COMMIT;
    END IF;
END $$;


--
-- Name: commit_entries(bigint, jsonb, jsonb, text, integer, bigint, bigint); Type: PROCEDURE; Schema: abide; Owner: -
--

CREATE PROCEDURE abide.commit_entries(IN _id bigint, IN _guards jsonb, IN _changes jsonb, INOUT outcome text DEFAULT NULL::text, INOUT guard integer DEFAULT NULL::integer, INOUT new_revision bigint DEFAULT NULL::bigint, INOUT new_seq bigint DEFAULT 0)
    LANGUAGE plpgsql
    AS $$
DECLARE
    c record;
BEGIN
    -- Only at this level does a statement see what committed while its row lock was awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan made while a table is tiny is still in use when it is large.
    SET LOCAL enable_seqscan = off;
    SET LOCAL lock_timeout = '10s';
    PERFORM FROM "abide".abide_store WHERE format = 1 FOR UPDATE;
    SELECT 'done', revision INTO outcome, new_revision FROM "abide".receipts
    WHERE scope = 'entries' AND id = _id;
    IF NOT FOUND THEN
        SELECT * INTO outcome, guard FROM "abide".first_unmet('', _guards);
    END IF;
    IF outcome IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;

    UPDATE "abide".abide_store SET entries_revision = entries_revision + 1 WHERE format = 1
    RETURNING 'done', entries_revision INTO STRICT outcome, new_revision;
    FOR c IN SELECT * FROM jsonb_to_recordset(_changes) AS (namespace text, key text, value text)
    LOOP
        IF c.value IS NULL THEN
            DELETE FROM "abide".entries WHERE namespace = c.namespace AND key = c.key;
        ELSE
            INSERT INTO "abide".entries VALUES (c.namespace, c.key, new_revision, c.value)
            ON CONFLICT (namespace, key) DO UPDATE SET version = new_revision, value = c.value;
        END IF;
    END LOOP;
    INSERT INTO "abide".receipts VALUES ('entries', _id, new_revision, 0);
    COMMIT;
END $$;


--
-- Name: commit_tree(text, bigint, text, bigint, bigint, bigint, jsonb, jsonb, bytea[], text, integer, bigint, bigint); Type: PROCEDURE; Schema: abide; Owner: -
--

CREATE PROCEDURE abide.commit_tree(IN _tree text, IN _id bigint, IN _kind text, IN _fence bigint, IN _after bigint, IN _skip bigint, IN _guards jsonb, IN _changes jsonb, IN _blobs bytea[], INOUT outcome text DEFAULT NULL::text, INOUT guard integer DEFAULT NULL::integer, INOUT new_revision bigint DEFAULT NULL::bigint, INOUT new_seq bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    t "abide".trees;
    _scope text := 'tree:' || _tree;
BEGIN
    -- Only at this level does a statement see what committed while its row lock was awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan made while a table is tiny is still in use when it is large.
    SET LOCAL enable_seqscan = off;
    SET LOCAL lock_timeout = '10s';
    -- A tree that does not exist is locked by making its row, at revision 0.
    LOOP
        SELECT * INTO t FROM "abide".trees WHERE id = _tree FOR UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO "abide".trees (id) VALUES (_tree) ON CONFLICT DO NOTHING RETURNING * INTO t;
        EXIT WHEN FOUND;
    END LOOP;

    SELECT revision, last_seq INTO new_revision, new_seq FROM "abide".receipts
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
        SELECT * INTO outcome, guard FROM "abide".first_unmet(_tree, _guards);
    END IF;
    IF outcome IS NOT NULL THEN
        ROLLBACK;
        RETURN;
    END IF;

    IF _kind = 'delete' THEN
        DELETE FROM "abide".events WHERE tree_no = t.no;
        DELETE FROM "abide".runs WHERE tree = _tree;
        DELETE FROM "abide".agents WHERE tree = _tree;
        DELETE FROM "abide".blobs WHERE tree = _tree;
        DELETE FROM "abide".receipts WHERE scope = _scope AND revision > 0;
        DELETE FROM "abide".trees WHERE id = _tree;
        t.revision := 0;
        t.last_seq := 0;
    ELSE
        t.revision := t.revision + 1;
        t.last_seq := t.last_seq + _skip;
        t := "abide".apply(t, _changes, _blobs);
        IF _kind = 'append' THEN
            t.append_id := _id;
            t.append_revision := t.revision;
            t.append_seq := t.last_seq;
        END IF;
        UPDATE "abide".trees
        SET (revision, last_seq, queue, due_ms, append_id, append_revision, append_seq)
            = (t.revision, t.last_seq, t.queue, t.due_ms, t.append_id, t.append_revision, t.append_seq)
        WHERE id = _tree;
    END IF;
    IF _kind <> 'append' THEN
        INSERT INTO "abide".receipts VALUES (_scope, _id, t.revision, t.last_seq);
    END IF;
    COMMIT;

    -- NOTIFY takes a server-wide lock until its transaction ends, so it stays out of the sync.
    PERFORM pg_notify('abide', 'tree:' || _tree);
    IF t.due_ms IS NOT NULL AND (t.fence IS NULL OR t.expires_ms <= "abide".now_ms()) THEN
        PERFORM pg_notify('abide', 'queues');
    END IF;
    SELECT 'done', t.revision, t.last_seq INTO outcome, new_revision, new_seq;
END $$;


--
-- Name: first_unmet(text, jsonb); Type: FUNCTION; Schema: abide; Owner: -
--

CREATE FUNCTION abide.first_unmet(_tree text, _guards jsonb, OUT outcome text, OUT guard integer) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
            SELECT tree, version INTO _home, _version FROM "abide".agents WHERE id = g.id;
        WHEN 'run' THEN
            SELECT tree, version INTO _home, _version FROM "abide".runs WHERE id = g.id;
        WHEN 'event' THEN
            SELECT _tree, 0 INTO _home, _version FROM "abide".events
            WHERE run_no = (SELECT no FROM "abide".runs
                            WHERE id = g.id AND tree IS NOT DISTINCT FROM _tree)
              AND key = g.key;
        WHEN 'blob' THEN
            SELECT _tree, 0 INTO _home, _version FROM "abide".blobs WHERE tree = _tree AND id = g.id;
        WHEN 'entry' THEN
            SELECT _tree, version INTO _home, _version FROM "abide".entries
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


--
-- Name: is_json(text); Type: FUNCTION; Schema: abide; Owner: -
--

CREATE FUNCTION abide.is_json(_text text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN _text::json IS NOT NULL;
EXCEPTION
    WHEN invalid_text_representation THEN RETURN false;
    -- Nested more deeply than the server can follow, which is not damage.
    WHEN statement_too_complex THEN RETURN true;
END $$;


--
-- Name: now_ms(); Type: FUNCTION; Schema: abide; Owner: -
--

CREATE FUNCTION abide.now_ms() RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint $$;


--
-- Name: release(text, bigint); Type: PROCEDURE; Schema: abide; Owner: -
--

CREATE PROCEDURE abide.release(IN _tree text, IN _fence bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _due_ms bigint;
BEGIN
    -- Only at this level does a statement see what committed while its row lock was awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan made while a table is tiny is still in use when it is large.
    SET LOCAL enable_seqscan = off;
    SET LOCAL lock_timeout = '10s';
    UPDATE "abide".trees SET fence = NULL, holder = NULL, expires_ms = NULL
    WHERE id = _tree AND fence IS NOT DISTINCT FROM _fence RETURNING due_ms INTO _due_ms;
    COMMIT;
    IF _due_ms IS NOT NULL THEN
        PERFORM pg_notify('abide', 'queues');
    END IF;
END $$;


--
-- Name: renew(text, bigint, bigint, boolean); Type: PROCEDURE; Schema: abide; Owner: -
--

CREATE PROCEDURE abide.renew(IN _tree text, IN _fence bigint, IN _ttl_ms bigint, INOUT held boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- Only at this level does a statement see what committed while its row lock was awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan made while a table is tiny is still in use when it is large.
    SET LOCAL enable_seqscan = off;
    SET LOCAL lock_timeout = '10s';
    UPDATE "abide".trees SET expires_ms = coalesce("abide".now_ms() + _ttl_ms, expires_ms)
    WHERE id = _tree AND fence IS NOT DISTINCT FROM _fence;
    held := FOUND;
    COMMIT;
END $$;


--
-- Name: abide_store; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.abide_store (
    format integer NOT NULL,
    entries_revision bigint NOT NULL
);


--
-- Name: agents; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.agents (
    id text NOT NULL COLLATE pg_catalog."C",
    tree text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    parent text COLLATE pg_catalog."C",
    origin text NOT NULL COLLATE pg_catalog."C",
    project text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    updated_ms bigint NOT NULL,
    body text NOT NULL
);


--
-- Name: blobs; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.blobs (
    tree text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL
);


--
-- Name: entries; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.entries (
    namespace text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    value text NOT NULL
);


--
-- Name: events; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.events (
    tree_no bigint NOT NULL,
    seq bigint NOT NULL,
    run_no bigint NOT NULL,
    index bigint NOT NULL,
    at_ms bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    payload text NOT NULL
);


--
-- Name: runs; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    no bigint NOT NULL,
    tree text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    agent text NOT NULL COLLATE pg_catalog."C",
    turn bigint NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL
);


--
-- Name: journal; Type: VIEW; Schema: abide; Owner: -
--

CREATE VIEW abide.journal AS
 SELECT t.id AS tree,
    e.seq,
    r.agent,
    r.id AS run,
    e.index,
    e.at_ms,
    e.kind,
    e.key,
    e.payload
   FROM ((abide.trees t
     JOIN abide.events e ON ((e.tree_no = t.no)))
     JOIN abide.runs r ON ((r.no = e.run_no)));


--
-- Name: receipts; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.receipts (
    scope text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    revision bigint NOT NULL,
    last_seq bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: repairs; Type: TABLE; Schema: abide; Owner: -
--

CREATE TABLE abide.repairs (
    at timestamp with time zone DEFAULT now() NOT NULL,
    place text NOT NULL,
    old_row json NOT NULL
);


--
-- Name: runs_no_seq; Type: SEQUENCE; Schema: abide; Owner: -
--

ALTER TABLE abide.runs ALTER COLUMN no ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME abide.runs_no_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: trees_no_seq; Type: SEQUENCE; Schema: abide; Owner: -
--

ALTER TABLE abide.trees ALTER COLUMN no ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME abide.trees_no_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Data for Name: abide_store; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.abide_store VALUES (1, 2);


--
-- Data for Name: agents; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.agents VALUES ('89c5c18acfb7d3e90a35', '89c5c18acfb7d3e90a35', 1, NULL, 'abide', 'release', 'queued', 1577836820414, '{"format":1,"name":"Report the status, s''il vous plaît.","createdAt":1577836820409,"position":0,"turns":1,"runId":"1a0eb1a8aa15e5d25ab5","place":"a200d3526f954916ef88"}');
INSERT INTO abide.agents VALUES ('0f1ebd4a62de12eb5007', '0f1ebd4a62de12eb5007', 10, NULL, 'abide', 'release', 'finished', 1577836821135, '{"format":1,"name":"Draft the plan.","createdAt":1577836820524,"position":0,"turns":2,"runId":"d55e55b80bd7bf8956ae","place":"a200d3526f954916ef88"}');
INSERT INTO abide.agents VALUES ('ea9ea39dcd4c3ddc1615', 'ea9ea39dcd4c3ddc1615', 6, NULL, 'abide', 'release', 'waiting', 1577836821523, '{"format":1,"name":"Announce it.","createdAt":1577836821404,"position":0,"turns":1,"runId":"94f3328ddde89f11dd48","place":"4f263789fad6cbf9900f"}');
INSERT INTO abide.agents VALUES ('0f5cf7a92bc45de3ee0e', '0f5cf7a92bc45de3ee0e', 2, NULL, 'abide', 'release', 'running', 1577836821869, '{"format":1,"name":"Release it.","createdAt":1577836821780,"position":0,"turns":1,"runId":"3fcd92763417cd26b9e4","place":"8d6352a0ee162d3244fb"}');
INSERT INTO abide.agents VALUES ('85b9dfd3eb2057fb7095', '0f5cf7a92bc45de3ee0e', 5, '0f5cf7a92bc45de3ee0e', 'abide', 'release', 'running', 1577836822009, '{"format":1,"name":"writer","createdAt":1577836822009,"position":0,"turns":1,"runId":"ad447392d097a2244014"}');
INSERT INTO abide.agents VALUES ('7cb6c0397728c8cc9593', '0f5cf7a92bc45de3ee0e', 8, '85b9dfd3eb2057fb7095', 'abide', 'release', 'running', 1577836822104, '{"format":1,"name":"builder","createdAt":1577836822104,"position":0,"turns":1,"runId":"f40eca0f5c083994358a"}');


--
-- Data for Name: blobs; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.blobs VALUES ('0f1ebd4a62de12eb5007', '85e5b13646faea30845f04e83869cc56e3acd35148303567b1f8f4d6491cf993', '\x5041434b0000000200000004a002789c3334303033315108f071f463985471d1316aebfa5b49b2b31708ec3efdc7ebaa6e0700b3400d4f35789c0bc849cce30200054e0196a206789c33343030333151484cca4c49d52bc9cfcd61f07256bde4509e18b72d5438ecca549979f70c66bf3731000285a4fc1286b8b87da54917ae9508982c0c79bab939ad6c810e134436bfb484415a60f295ea6f72d2911fdacb2daf753e8f9195dc0d00e63825d5920b789c85ca510a02211080e1774fe17b10eae8a8104b41179919470ada7611838edfdea0ffed837f0e552b1473d05a23a4265092f31c435774501a72c7e87af22a60761afa9e964204aed9a330056188b535d70b76410f8988d1671f381bfaccc736ecad91bd50a3ab7e69dd5f7a966d5dacb32777640eaccf39f5df67ee83fa343f3bfa3498d569be8c550d50b5db5a623dda7d0e178fa3166b');
INSERT INTO abide.blobs VALUES ('0f1ebd4a62de12eb5007', '7d45de18b6046b1e7e3194b7cf4e8dd1be70696ff35aa5b1150553aaa4f9aae5', '\x5041434b0000000200000003a002789c3334303033315108f071f463a84adf296ebe72558ea370d5c5bd1fa76b95a4ff7d0b00a44b0cf5b201789c0bc849cce30ace4ccf4b4dd15188ca3fbc9a0b003b90067df901ca472e99435dc38501b42fe6038d6bf640f51ec3789c4b4a9ae027c2c09ed8b2febfd99c277bb9cb8ab7e81437bd78a0010086d50b7da1727c00454185310938850b70d5a5d2a4c9b484');
INSERT INTO abide.blobs VALUES ('ea9ea39dcd4c3ddc1615', 'd982fbb2985ded84dc6652389e56f772d32e1d8d55aef43851c8b1499a138379', '\x5041434b0000000200000003a002789c3334303033315108f00f0e61b0bffabdaeb1fca65495fbbade65d9db99599514b201b0f00b8336789c0b4a4d4ca9e4020007970200a206789c33343030333151484cca4c49d52bc9cfcd61f07256bde4509e18b72d5438ecca549979f70c66bf3731000285a4fc1286b8b87da54917ae9508982c0c79bab939ad6c810e134436bfb484e14da0a3c94bc660e5737ee5fbd3d57ed454af88340100e675259b3d555174dbcf4795945cddd0507fa5dec584a1a2');
INSERT INTO abide.blobs VALUES ('0f5cf7a92bc45de3ee0e', '346eaf674d5af41fe275f0b6731ace8acad34f94e78bf00ce56977e157aa68c4', '\x5041434b0000000200000004a302789c3334303033315108730d0af6f4f763b8dc5457baf4d4edf94f16d5c9ecdc7671d27323430500e3a70f0334789c33d433e0020001bc009aa206789c33343030333151484cca4c49d52bc9cfcd61f07256bde4509e18b72d5438ecca549979f70c66bf3731000285a4fc1286b8b87da54917ae9508982c0c79bab939ad6c810e134436bfb484e1ab71844f60bbed1bbe39119d975fff92be3277a50600ef7f26f3940b789c85ca4d0a02310c40e17d4fd1bd2093a64d3b20a297709fa4191c707ea8153cbe7303dfee83d79b992734d2a492b0e02805a00832a2c5201672a934251009ea766eb676cf21a28c194885830ac6b1d6612a342901266621c810243bfef4e7d6fcbdb2bf70e59b7d79d95f76d66db9fac19f86237760997bb77f9f7b587bcfdbea7ebf9f35b924a14c243fd2b2bef9d7f14417b2e374532bc277');
INSERT INTO abide.blobs VALUES ('0f5cf7a92bc45de3ee0e', 'dc96bd57d641643307a048dc8f7a012ba5b077403c97108f23b6663bac60fdb3', '\x5041434b0000000200000003a404789c33343030333151f0f30f710d665073deb87bad61ebcc98da99d1de29126a69766bb90c210ac25c83823dfdfd182e37d5952e3d757bfe934575323bb75d9cf4dcc850010002ac19c1b301789c734e4c3bbc5241292fbf24b55849e1c3fcbe4e2e004d6f07d4f90163e6c5cb53839b8118b3a33e42be278d6f51bb2c789c4b4a9ae027b2b43db666c1878773a5e6bba5975aafba26ae597c1d0098940bea95e20eacd3e88a81c3a803252f5bb11014e4f2e0');
INSERT INTO abide.blobs VALUES ('0f5cf7a92bc45de3ee0e', '94d5e5ac1f264f31ef6af0a844ca21703f4aee0437df6c5f04df7927215e0827', '\x5041434b0000000200000003a506789c33343030333151700af5f47161f0ad0a9bcb98f2e9c5ba1d323699f71e943f29bcf1c310a2c0cf3fc4359841cd79e3eeb586ad33636a67467ba748a8a5d9ade5822a08730d0af6f4f763b8dc5457baf4d4edf94f16d5c9ecdc7671d273234305007e5227fa36789c732acdcc29e1020007b5020bf901d0e81ecf44cf1b6fa9e50638c1ca71013958313e789c4b4a9ae02712fc3c2436fa3ed3fa0ec5fb4577babeced7706d890200926c0bcc558274ddc9e05c6800c73df5e64e948e2294b07d');


--
-- Data for Name: entries; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.entries VALUES ('abide.deployments', 'prod', 1, '{"format":1,"slug":"prod","project":"release","current":{"number":1,"repo":"file:///srv/git/release.git","ref":"main","path":".","commit":"a243b9716cba2cb349dd0f86fc6135aab61712b7","deployedAt":1577836820255,"by":"ada@example","restores":null},"earlier":[]}');
INSERT INTO abide.entries VALUES ('abide.releases', 'prod', 1, '{"format":1,"release":{"deployment":"prod","number":1,"commit":"a243b9716cba2cb349dd0f86fc6135aab61712b7"},"project":"release","repo":"file:///srv/git/release.git","path":"."}');
INSERT INTO abide.entries VALUES ('abide.releases', 'prod@1', 1, '{"format":1,"release":{"deployment":"prod","number":1,"commit":"a243b9716cba2cb349dd0f86fc6135aab61712b7"},"project":"release","repo":"file:///srv/git/release.git","path":"."}');
INSERT INTO abide.entries VALUES ('abide.tokens', '5124f90470690116a1e4795a', 2, '{"format":1,"sha256":"dc2a862def02e019c8b512001b98420f0f9b94d1845421d0932232a971f23d43","name":"ci","role":"editor","project":"release","createdAt":1577836820329,"createdBy":"ada@example"}');


--
-- Data for Name: events; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.events VALUES (1, 1, 1, 1, 1577836820414, 'runQueued', NULL, '{"prompt":"Report the status, s''il vous plaît.","requestId":"f8611865-9e72-8831-8c76-21d39a79615d","turn":1,"purpose":"live","key":"queued","baseCommit":"a243b9716cba2cb349dd0f86fc6135aab61712b7"}');
INSERT INTO abide.events VALUES (2, 1, 2, 1, 1577836820525, 'runQueued', NULL, '{"prompt":"Draft the plan.","requestId":"8c9f69dc-4b53-84dc-a76b-26d691e60e34","turn":1,"purpose":"live","key":"finished"}');
INSERT INTO abide.events VALUES (2, 2, 2, 2, 1577836820578, 'claimed', NULL, '{"holder":"process 26905 on example","progress":0,"strikes":0}');
INSERT INTO abide.events VALUES (2, 3, 2, 3, 1577836820612, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"08096f4ca36397e9","startsChain":true,"base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"a243b9716cba2cb349dd0f86fc6135aab61712b7","place":"home","tree":"838a289f49862d2da16b85893e69f7835e042e79","origin":"838a289f49862d2da16b85893e69f7835e042e79"}}');
INSERT INTO abide.events VALUES (2, 4, 2, 4, 1577836820612, 'runStarted', NULL, '{"model":"openai/lead","options":{},"plan":{"root":{"system":"You lead a release.","tools":["announce","read_output","shell","status","task"]},"subagents":{"builder":{"system":"You build.","model":["openai/builder",{"maxOutputTokens":2000}],"tools":["read_output","shell","status"]},"writer":{"system":"You write notes.","model":["openai-responses/writer",{"effort":"low"}],"tools":["read_output","status","task","write"]}},"tools":[{"name":"announce","description":"Announces the release.","inputSchema":{"type":"object","properties":{"channel":{"type":"string"}}},"effect":"write","needsApproval":true,"origin":{"mcp":{"server":"custom-user-tools","tool":"announce"}}},{"name":"read_output","description":"Read more of an earlier tool result that was shown only as an excerpt.","inputSchema":{"type":"object","properties":{"id":{"type":"string","description":"The id at the end of the excerpt."},"offset":{"type":"integer","minimum":0,"description":"The byte to start at."}},"required":["id"]},"effect":"read","origin":"builtin"},{"name":"shell","description":"Run a bash command in the workspace, and get its stdout and stderr together, with the exit status if it is not 0. Each call starts a new shell with no stdin and no terminal. Background processes are killed when the command ends, so start a server and use it in the same call. For files, prefer read, edit, write, glob and grep.","inputSchema":{"type":"object","additionalProperties":false,"properties":{"command":{"type":"string","description":"The command line."},"timeout_seconds":{"type":["integer","null"],"format":"uint64","minimum":0,"description":"When to kill it. The default is 120, and the most is 3600."}},"required":["command"]},"effect":"write","origin":"builtin"},{"name":"status","description":"Prints the latest commit and the files in out/.","inputSchema":{"type":"object","properties":{}},"effect":"read","origin":{"mcp":{"server":"custom-user-tools","tool":"status"}}},{"name":"task","description":"Hand a self-contained task to a subagent and get its final answer. It sees none of this conversation, so the prompt must say all that it needs. Several task calls in one reply run at the same time. The subagents are:\n- builder: Builds the release.\n- general: Has your instructions and your tools.\n- writer: Writes release notes.","inputSchema":{"type":"object","properties":{"subagent_type":{"type":"string","enum":["builder","general","writer"]},"prompt":{"type":"string","description":"The task, and what to report."}},"required":["subagent_type","prompt"]},"effect":"read","origin":"builtin"},{"name":"write","description":"Create a file, or replace all of its contents. Missing folders are created. To change part of a file, use edit.","inputSchema":{"type":"object","additionalProperties":false,"properties":{"path":{"type":"string","description":"The file, relative to the workspace."},"content":{"type":"string","description":"Everything that the file is to hold."}},"required":["path","content"]},"effect":"write","origin":"builtin"}]}}');
INSERT INTO abide.events VALUES (2, 5, 2, 5, 1577836820622, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"textField":"reasoning_content","reasoning_details":[{"type":"reasoning.encrypted","data":"encrypted+draft_0/==","index":0}]}},{"type":"text","text":"Next step."},{"type":"call","id":"call_b3e6add1e68fd198bae5","name":"shell","input":{"command":"echo draft >> \"$MARKS/ran\"; mkdir -p out; echo Plan > out/PLAN; git add out; GIT_AUTHOR_DATE=''@0 +0000'' GIT_COMMITTER_DATE=''@0 +0000'' git commit -qm Draft"},"providerId":"call_draft_0","native":{"extra_content":{"google":{"thought_signature":"signed+draft_0/=="}}}}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (2, 6, 2, 6, 1577836820623, 'callStarted', NULL, '{"call":"call_b3e6add1e68fd198bae5","effect":"write"}');
INSERT INTO abide.events VALUES (2, 7, 2, 7, 1577836820713, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"08096f4ca36397e9","base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"0d23cdb6409b56928cf7da9a9a8c425a33ac14cb","place":"home","tree":"ca472e99435dc38501b42fe6038d6bf640f51ec3","origin":"838a289f49862d2da16b85893e69f7835e042e79"},"blobs":["85e5b13646faea30845f04e83869cc56e3acd35148303567b1f8f4d6491cf993"]}');
INSERT INTO abide.events VALUES (2, 8, 2, 8, 1577836820714, 'callFinished', NULL, '{"call":"call_b3e6add1e68fd198bae5","output":""}');
INSERT INTO abide.events VALUES (2, 9, 2, 9, 1577836820730, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"textField":"reasoning_content","reasoning_details":[{"type":"reasoning.encrypted","data":"encrypted+draft_1/==","index":0}]}},{"type":"text","text":"Drafted."}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (2, 10, 2, 10, 1577836820730, 'runEnded', NULL, '{"status":"finished"}');
INSERT INTO abide.events VALUES (2, 11, 5, 1, 1577836820842, 'runQueued', NULL, '{"prompt":"Sign the plan.","requestId":"4e54837a-1e26-804a-bfdc-b63df33fd975","turn":2,"purpose":"live","key":"sign"}');
INSERT INTO abide.events VALUES (2, 12, 5, 2, 1577836820950, 'claimed', NULL, '{"holder":"process 26949 on example","progress":0,"strikes":0}');
INSERT INTO abide.events VALUES (2, 13, 5, 3, 1577836821027, 'runStarted', NULL, '{"model":"anthropic/lead","options":{}}');
INSERT INTO abide.events VALUES (2, 14, 5, 4, 1577836821040, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"thinking","signature":"signed+sign_0/=="}},{"type":"reasoning","text":"","native":{"type":"redacted_thinking","data":"redacted+sign_0/=="}},{"type":"text","text":"Next step."},{"type":"call","id":"call_b5abc72162689cb3cb2c","name":"shell","input":{"command":"echo sign >> \"$MARKS/ran\"; mkdir -p out; echo ''Signed, Zoë'' >> out/PLAN"},"providerId":"call_sign_0"}],"usage":{"inputTokens":10,"outputTokens":5,"cacheReadTokens":3,"cacheWriteTokens":2}}');
INSERT INTO abide.events VALUES (2, 15, 5, 5, 1577836821040, 'callStarted', NULL, '{"call":"call_b5abc72162689cb3cb2c","effect":"write"}');
INSERT INTO abide.events VALUES (2, 16, 5, 6, 1577836821114, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"08096f4ca36397e9","base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"0d23cdb6409b56928cf7da9a9a8c425a33ac14cb","place":"home","tree":"14bed50d2680d1d93ee709c9ee62d2fb250874d1","origin":"838a289f49862d2da16b85893e69f7835e042e79"},"blobs":["7d45de18b6046b1e7e3194b7cf4e8dd1be70696ff35aa5b1150553aaa4f9aae5"]}');
INSERT INTO abide.events VALUES (2, 17, 5, 7, 1577836821115, 'callFinished', NULL, '{"call":"call_b5abc72162689cb3cb2c","output":""}');
INSERT INTO abide.events VALUES (2, 18, 5, 8, 1577836821135, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"thinking","signature":"signed+sign_1/=="}},{"type":"reasoning","text":"","native":{"type":"redacted_thinking","data":"redacted+sign_1/=="}},{"type":"text","text":"Signed, Zoë."}],"usage":{"inputTokens":10,"outputTokens":5,"cacheReadTokens":3,"cacheWriteTokens":2}}');
INSERT INTO abide.events VALUES (2, 19, 5, 9, 1577836821135, 'runEnded', NULL, '{"status":"finished"}');
INSERT INTO abide.events VALUES (3, 1, 8, 1, 1577836821407, 'runQueued', NULL, '{"prompt":"Announce it.","requestId":"ccaedef8-f178-8a16-9acd-49cdade47e56","turn":1,"purpose":"live","key":"waiting"}');
INSERT INTO abide.events VALUES (3, 2, 8, 2, 1577836821433, 'claimed', NULL, '{"holder":"process 27007 on example","progress":0,"strikes":0}');
INSERT INTO abide.events VALUES (3, 3, 8, 3, 1577836821448, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"2f9a43fd47e34de9","startsChain":true,"base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"a243b9716cba2cb349dd0f86fc6135aab61712b7","place":"home","tree":"838a289f49862d2da16b85893e69f7835e042e79","origin":"838a289f49862d2da16b85893e69f7835e042e79"}}');
INSERT INTO abide.events VALUES (3, 4, 8, 4, 1577836821449, 'runStarted', NULL, '{"model":"openai-responses/lead","options":{},"plan":{"root":{"system":"You lead a release.","tools":["announce","read_output","shell","status","task"]},"subagents":{"builder":{"system":"You build.","model":["openai/builder",{"maxOutputTokens":2000}],"tools":["read_output","shell","status"]},"writer":{"system":"You write notes.","model":["openai-responses/writer",{"effort":"low"}],"tools":["read_output","status","task","write"]}},"tools":[{"name":"announce","description":"Announces the release.","inputSchema":{"type":"object","properties":{"channel":{"type":"string"}}},"effect":"write","needsApproval":true,"origin":{"mcp":{"server":"custom-user-tools","tool":"announce"}}},{"name":"read_output","description":"Read more of an earlier tool result that was shown only as an excerpt.","inputSchema":{"type":"object","properties":{"id":{"type":"string","description":"The id at the end of the excerpt."},"offset":{"type":"integer","minimum":0,"description":"The byte to start at."}},"required":["id"]},"effect":"read","origin":"builtin"},{"name":"shell","description":"Run a bash command in the workspace, and get its stdout and stderr together, with the exit status if it is not 0. Each call starts a new shell with no stdin and no terminal. Background processes are killed when the command ends, so start a server and use it in the same call. For files, prefer read, edit, write, glob and grep.","inputSchema":{"type":"object","additionalProperties":false,"properties":{"command":{"type":"string","description":"The command line."},"timeout_seconds":{"type":["integer","null"],"format":"uint64","minimum":0,"description":"When to kill it. The default is 120, and the most is 3600."}},"required":["command"]},"effect":"write","origin":"builtin"},{"name":"status","description":"Prints the latest commit and the files in out/.","inputSchema":{"type":"object","properties":{}},"effect":"read","origin":{"mcp":{"server":"custom-user-tools","tool":"status"}}},{"name":"task","description":"Hand a self-contained task to a subagent and get its final answer. It sees none of this conversation, so the prompt must say all that it needs. Several task calls in one reply run at the same time. The subagents are:\n- builder: Builds the release.\n- general: Has your instructions and your tools.\n- writer: Writes release notes.","inputSchema":{"type":"object","properties":{"subagent_type":{"type":"string","enum":["builder","general","writer"]},"prompt":{"type":"string","description":"The task, and what to report."}},"required":["subagent_type","prompt"]},"effect":"read","origin":"builtin"},{"name":"write","description":"Create a file, or replace all of its contents. Missing folders are created. To change part of a file, use edit.","inputSchema":{"type":"object","additionalProperties":false,"properties":{"path":{"type":"string","description":"The file, relative to the workspace."},"content":{"type":"string","description":"Everything that the file is to hold."}},"required":["path","content"]},"effect":"write","origin":"builtin"}]}}');
INSERT INTO abide.events VALUES (3, 5, 8, 5, 1577836821456, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"reasoning","id":"rs_announce_0","summary":[{"type":"summary_text","text":"First I think: \"é\\🎉\".\n"}],"encrypted_content":"encrypted+announce_0/=="}},{"type":"text","text":"Next step.","native":{"type":"message","id":"msg_announce_0","role":"assistant"}},{"type":"call","id":"call_4dfc12bc088299035f74","name":"shell","input":{"command":"echo prepare >> \"$MARKS/ran\"; mkdir -p out; echo Ready > out/POST"},"providerId":"call_announce_0","native":{"id":"fc_announce_0"}}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (3, 6, 8, 6, 1577836821456, 'callStarted', NULL, '{"call":"call_4dfc12bc088299035f74","effect":"write"}');
INSERT INTO abide.events VALUES (3, 7, 8, 7, 1577836821491, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"2f9a43fd47e34de9","base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"a243b9716cba2cb349dd0f86fc6135aab61712b7","place":"home","tree":"ef09a57524b27eaddfbd0cc1e049389c942f5cf3","origin":"838a289f49862d2da16b85893e69f7835e042e79"},"blobs":["d982fbb2985ded84dc6652389e56f772d32e1d8d55aef43851c8b1499a138379"]}');
INSERT INTO abide.events VALUES (3, 8, 8, 8, 1577836821491, 'callFinished', NULL, '{"call":"call_4dfc12bc088299035f74","output":""}');
INSERT INTO abide.events VALUES (3, 9, 8, 9, 1577836821516, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"reasoning","id":"rs_announce_1","summary":[{"type":"summary_text","text":"First I think: \"é\\🎉\".\n"}],"encrypted_content":"encrypted+announce_1/=="}},{"type":"text","text":"Next step.","native":{"type":"message","id":"msg_announce_1","role":"assistant"}},{"type":"call","id":"call_c9ce1019de5180c7163f","name":"announce","input":{"channel":"news"},"providerId":"call_announce_1","native":{"id":"fc_announce_1"}}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (3, 10, 8, 10, 1577836821516, 'callHeld', 'hold:1', '{"number":1,"call":"call_c9ce1019de5180c7163f","tool":"announce","input":{"channel":"news"},"cause":"needsApproval","reason":"this tool always needs approval","toolDigest":"750198817104f94039fb"}');
INSERT INTO abide.events VALUES (3, 11, 8, 11, 1577836821523, 'suspended', NULL, '{"cause":"approval","reason":"a call is waiting for approval"}');
INSERT INTO abide.events VALUES (4, 1, 12, 1, 1577836821782, 'runQueued', NULL, '{"prompt":"Release it.","requestId":"1f7165d5-feb4-801b-ac89-1e68463b56e7","turn":1,"purpose":"live","key":"killed"}');
INSERT INTO abide.events VALUES (4, 2, 12, 2, 1577836821834, 'claimed', NULL, '{"holder":"process 27053 on example","progress":0,"strikes":0}');
INSERT INTO abide.events VALUES (4, 3, 12, 3, 1577836821868, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"977a2d9b829235ce","startsChain":true,"base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"a243b9716cba2cb349dd0f86fc6135aab61712b7","place":"home","tree":"838a289f49862d2da16b85893e69f7835e042e79","origin":"838a289f49862d2da16b85893e69f7835e042e79"}}');
INSERT INTO abide.events VALUES (4, 4, 12, 4, 1577836821869, 'runStarted', NULL, '{"model":"anthropic/lead","options":{},"plan":{"root":{"system":"You lead a release.","tools":["announce","read_output","shell","status","task"]},"subagents":{"builder":{"system":"You build.","model":["openai/builder",{"maxOutputTokens":2000}],"tools":["read_output","shell","status"]},"writer":{"system":"You write notes.","model":["openai-responses/writer",{"effort":"low"}],"tools":["read_output","status","task","write"]}},"tools":[{"name":"announce","description":"Announces the release.","inputSchema":{"type":"object","properties":{"channel":{"type":"string"}}},"effect":"write","needsApproval":true,"origin":{"mcp":{"server":"custom-user-tools","tool":"announce"}}},{"name":"read_output","description":"Read more of an earlier tool result that was shown only as an excerpt.","inputSchema":{"type":"object","properties":{"id":{"type":"string","description":"The id at the end of the excerpt."},"offset":{"type":"integer","minimum":0,"description":"The byte to start at."}},"required":["id"]},"effect":"read","origin":"builtin"},{"name":"shell","description":"Run a bash command in the workspace, and get its stdout and stderr together, with the exit status if it is not 0. Each call starts a new shell with no stdin and no terminal. Background processes are killed when the command ends, so start a server and use it in the same call. For files, prefer read, edit, write, glob and grep.","inputSchema":{"type":"object","additionalProperties":false,"properties":{"command":{"type":"string","description":"The command line."},"timeout_seconds":{"type":["integer","null"],"format":"uint64","minimum":0,"description":"When to kill it. The default is 120, and the most is 3600."}},"required":["command"]},"effect":"write","origin":"builtin"},{"name":"status","description":"Prints the latest commit and the files in out/.","inputSchema":{"type":"object","properties":{}},"effect":"read","origin":{"mcp":{"server":"custom-user-tools","tool":"status"}}},{"name":"task","description":"Hand a self-contained task to a subagent and get its final answer. It sees none of this conversation, so the prompt must say all that it needs. Several task calls in one reply run at the same time. The subagents are:\n- builder: Builds the release.\n- general: Has your instructions and your tools.\n- writer: Writes release notes.","inputSchema":{"type":"object","properties":{"subagent_type":{"type":"string","enum":["builder","general","writer"]},"prompt":{"type":"string","description":"The task, and what to report."}},"required":["subagent_type","prompt"]},"effect":"read","origin":"builtin"},{"name":"write","description":"Create a file, or replace all of its contents. Missing folders are created. To change part of a file, use edit.","inputSchema":{"type":"object","additionalProperties":false,"properties":{"path":{"type":"string","description":"The file, relative to the workspace."},"content":{"type":"string","description":"Everything that the file is to hold."}},"required":["path","content"]},"effect":"write","origin":"builtin"}]}}');
INSERT INTO abide.events VALUES (4, 5, 12, 5, 1577836821882, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"thinking","signature":"signed+release_0/=="}},{"type":"reasoning","text":"","native":{"type":"redacted_thinking","data":"redacted+release_0/=="}},{"type":"text","text":"Next step."},{"type":"call","id":"call_01d04bd5f127b0d8e3f4","name":"shell","input":{"command":"echo version >> \"$MARKS/ran\"; mkdir -p out; echo 1.0 > out/VERSION; git add out; GIT_AUTHOR_DATE=''@0 +0000'' GIT_COMMITTER_DATE=''@0 +0000'' git commit -qm Version"},"providerId":"call_release_0"}],"usage":{"inputTokens":10,"outputTokens":5,"cacheReadTokens":3,"cacheWriteTokens":2}}');
INSERT INTO abide.events VALUES (4, 6, 12, 6, 1577836821882, 'callStarted', NULL, '{"call":"call_01d04bd5f127b0d8e3f4","effect":"write"}');
INSERT INTO abide.events VALUES (4, 7, 12, 7, 1577836821989, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"977a2d9b829235ce","base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"cb8c780c59ffb65b077ec15171d47d0b993ae116","place":"home","tree":"63e6c5cb53839b8118b3a33e42be278d6f51bb2c","origin":"838a289f49862d2da16b85893e69f7835e042e79"},"blobs":["346eaf674d5af41fe275f0b6731ace8acad34f94e78bf00ce56977e157aa68c4"]}');
INSERT INTO abide.events VALUES (4, 8, 12, 8, 1577836821989, 'callFinished', NULL, '{"call":"call_01d04bd5f127b0d8e3f4","output":""}');
INSERT INTO abide.events VALUES (4, 9, 12, 9, 1577836822008, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"thinking","signature":"signed+release_1/=="}},{"type":"reasoning","text":"","native":{"type":"redacted_thinking","data":"redacted+release_1/=="}},{"type":"text","text":"Next step."},{"type":"call","id":"call_aef17d744cbe7e22a7f1","name":"task","input":{"subagent_type":"writer","prompt":"Write the notes."},"providerId":"call_release_1"}],"usage":{"inputTokens":10,"outputTokens":5,"cacheReadTokens":3,"cacheWriteTokens":2}}');
INSERT INTO abide.events VALUES (4, 10, 12, 10, 1577836822009, 'subagentStarted', NULL, '{"call":"call_aef17d744cbe7e22a7f1","name":"writer","childAgentId":"85b9dfd3eb2057fb7095","childRunId":"ad447392d097a2244014"}');
INSERT INTO abide.events VALUES (4, 11, 14, 1, 1577836822009, 'runQueued', NULL, '{"prompt":"Write the notes.","requestId":"9443c581-aad8-85f2-a0af-32c691a70115","turn":1,"purpose":"live"}');
INSERT INTO abide.events VALUES (4, 12, 14, 2, 1577836822009, 'runStarted', NULL, '{"model":"openai-responses/writer","options":{"effort":"low"},"profile":"writer"}');
INSERT INTO abide.events VALUES (4, 13, 14, 3, 1577836822028, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"reasoning","id":"rs_write_0","summary":[{"type":"summary_text","text":"First I think: \"é\\🎉\".\n"}],"encrypted_content":"encrypted+write_0/=="}},{"type":"text","text":"Next step.","native":{"type":"message","id":"msg_write_0","role":"assistant"}},{"type":"call","id":"call_09eae9e65efee4d6db75","name":"write","input":{"path":"out/NOTES","content":"Café \"notes\" 🎉\n"},"providerId":"call_write_0","native":{"id":"fc_write_0"}}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (4, 14, 14, 4, 1577836822028, 'callStarted', NULL, '{"call":"call_09eae9e65efee4d6db75","effect":"write"}');
INSERT INTO abide.events VALUES (4, 15, 12, 11, 1577836822094, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"977a2d9b829235ce","base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"cb8c780c59ffb65b077ec15171d47d0b993ae116","place":"home","tree":"d0e81ecf44cf1b6fa9e50638c1ca71013958313e","origin":"838a289f49862d2da16b85893e69f7835e042e79"},"blobs":["dc96bd57d641643307a048dc8f7a012ba5b077403c97108f23b6663bac60fdb3"]}');
INSERT INTO abide.events VALUES (4, 16, 14, 5, 1577836822094, 'callFinished', NULL, '{"call":"call_09eae9e65efee4d6db75","output":"Created out/NOTES (19 bytes)"}');
INSERT INTO abide.events VALUES (4, 17, 14, 6, 1577836822104, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"type":"reasoning","id":"rs_write_1","summary":[{"type":"summary_text","text":"First I think: \"é\\🎉\".\n"}],"encrypted_content":"encrypted+write_1/=="}},{"type":"text","text":"Next step.","native":{"type":"message","id":"msg_write_1","role":"assistant"}},{"type":"call","id":"call_98229c2184c2f312c3b2","name":"task","input":{"subagent_type":"builder","prompt":"Build it."},"providerId":"call_write_1","native":{"id":"fc_write_1"}}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (4, 18, 14, 7, 1577836822104, 'subagentStarted', NULL, '{"call":"call_98229c2184c2f312c3b2","name":"builder","childAgentId":"7cb6c0397728c8cc9593","childRunId":"f40eca0f5c083994358a"}');
INSERT INTO abide.events VALUES (4, 19, 15, 1, 1577836822104, 'runQueued', NULL, '{"prompt":"Build it.","requestId":"b7b1d4d9-f033-80ad-81c6-be2d573150e6","turn":1,"purpose":"live"}');
INSERT INTO abide.events VALUES (4, 20, 15, 2, 1577836822104, 'runStarted', NULL, '{"model":"openai/builder","options":{"maxOutputTokens":2000},"profile":"builder"}');
INSERT INTO abide.events VALUES (4, 21, 15, 3, 1577836822120, 'modelReplied', NULL, '{"blocks":[{"type":"reasoning","text":"First I think: \"é\\🎉\".\n","native":{"textField":"reasoning_content","reasoning_details":[{"type":"reasoning.encrypted","data":"encrypted+build_0/==","index":0}]}},{"type":"text","text":"Next step."},{"type":"call","id":"call_29923ade7c3ec9e33295","name":"shell","input":{"command":"echo build >> \"$MARKS/ran\"; mkdir -p out; echo Built > out/BUILD; exit 3"},"providerId":"call_build_0","native":{"extra_content":{"google":{"thought_signature":"signed+build_0/=="}}}}],"usage":{"inputTokens":10,"outputTokens":5}}');
INSERT INTO abide.events VALUES (4, 22, 15, 4, 1577836822120, 'callStarted', NULL, '{"call":"call_29923ade7c3ec9e33295","effect":"write"}');
INSERT INTO abide.events VALUES (4, 23, 12, 12, 1577836822181, 'checkpointed', NULL, '{"manifest":{"version":1,"site":"977a2d9b829235ce","base":"a243b9716cba2cb349dd0f86fc6135aab61712b7","baseTree":"838a289f49862d2da16b85893e69f7835e042e79","head":"cb8c780c59ffb65b077ec15171d47d0b993ae116","place":"home","tree":"09b1bed048f083e49dc1c8806e895179b7e9d0f0","origin":"838a289f49862d2da16b85893e69f7835e042e79"},"blobs":["94d5e5ac1f264f31ef6af0a844ca21703f4aee0437df6c5f04df7927215e0827"]}');
INSERT INTO abide.events VALUES (4, 24, 15, 5, 1577836822181, 'callFinished', NULL, '{"call":"call_29923ade7c3ec9e33295","outcome":"error","output":"[exit status 3]"}');


--
-- Data for Name: receipts; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.receipts VALUES ('entries', -600830910529856620, 1, 0, '2020-01-01 00:00:20.258985+00');
INSERT INTO abide.receipts VALUES ('entries', 2390144495812617962, 2, 0, '2020-01-01 00:00:20.330312+00');
INSERT INTO abide.receipts VALUES ('tree:89c5c18acfb7d3e90a35', 6464319854952466945, 1, 1, '2020-01-01 00:00:20.415871+00');
INSERT INTO abide.receipts VALUES ('tree:0f1ebd4a62de12eb5007', 4899403466044165412, 1, 1, '2020-01-01 00:00:20.526891+00');
INSERT INTO abide.receipts VALUES ('tree:0f1ebd4a62de12eb5007', 2507773230119057488, 6, 11, '2020-01-01 00:00:20.843361+00');
INSERT INTO abide.receipts VALUES ('tree:ea9ea39dcd4c3ddc1615', 4868421721630684577, 1, 1, '2020-01-01 00:00:21.409021+00');
INSERT INTO abide.receipts VALUES ('tree:0f5cf7a92bc45de3ee0e', 9168320436809131771, 1, 1, '2020-01-01 00:00:21.783556+00');


--
-- Data for Name: repairs; Type: TABLE DATA; Schema: abide; Owner: -
--



--
-- Data for Name: runs; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('1a0eb1a8aa15e5d25ab5', 1, '89c5c18acfb7d3e90a35', 1, '89c5c18acfb7d3e90a35', 1, 'queued', '{"requestId":"f8611865-9e72-8831-8c76-21d39a79615d","promptDigest":"19ca129af3fed8e0a986","isKeyed":true,"baseCommit":"a243b9716cba2cb349dd0f86fc6135aab61712b7","createdAt":1577836820414,"own":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}},"total":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}}}');
INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('09b7b9a7e88503b2c331', 2, '0f1ebd4a62de12eb5007', 5, '0f1ebd4a62de12eb5007', 1, 'finished', '{"requestId":"8c9f69dc-4b53-84dc-a76b-26d691e60e34","promptDigest":"a19a51726858167c1482","isKeyed":true,"createdAt":1577836820525,"endedAt":1577836820730,"model":"openai/lead","own":{"steps":2,"calls":1,"subagents":0,"usage":{"inputTokens":20,"outputTokens":10}},"total":{"steps":2,"calls":1,"subagents":0,"usage":{"inputTokens":20,"outputTokens":10}}}');
INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('d55e55b80bd7bf8956ae', 5, '0f1ebd4a62de12eb5007', 10, '0f1ebd4a62de12eb5007', 2, 'finished', '{"requestId":"4e54837a-1e26-804a-bfdc-b63df33fd975","promptDigest":"f40656b9ed54bfcc5d32","isKeyed":true,"createdAt":1577836820842,"endedAt":1577836821135,"model":"anthropic/lead","own":{"steps":2,"calls":1,"subagents":0,"usage":{"inputTokens":20,"outputTokens":10,"cacheReadTokens":6,"cacheWriteTokens":4}},"total":{"steps":2,"calls":1,"subagents":0,"usage":{"inputTokens":20,"outputTokens":10,"cacheReadTokens":6,"cacheWriteTokens":4}}}');
INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('94f3328ddde89f11dd48', 8, 'ea9ea39dcd4c3ddc1615', 6, 'ea9ea39dcd4c3ddc1615', 1, 'waiting', '{"requestId":"ccaedef8-f178-8a16-9acd-49cdade47e56","promptDigest":"721fa4cdce35a13cfc18","isKeyed":true,"createdAt":1577836821407,"model":"openai-responses/lead","reason":"a call is waiting for approval","holds":[1],"own":{"steps":2,"calls":1,"subagents":0,"usage":{"inputTokens":20,"outputTokens":10}},"total":{"steps":2,"calls":1,"subagents":0,"usage":{"inputTokens":20,"outputTokens":10}}}');
INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('3fcd92763417cd26b9e4', 12, '0f5cf7a92bc45de3ee0e', 2, '0f5cf7a92bc45de3ee0e', 1, 'running', '{"requestId":"1f7165d5-feb4-801b-ac89-1e68463b56e7","promptDigest":"376da3c65d782d73545a","isKeyed":true,"createdAt":1577836821782,"model":"anthropic/lead","own":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}},"total":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}}}');
INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('ad447392d097a2244014', 14, '0f5cf7a92bc45de3ee0e', 5, '85b9dfd3eb2057fb7095', 1, 'running', '{"requestId":"9443c581-aad8-85f2-a0af-32c691a70115","promptDigest":"c958707d8a9bd34044ee","isKeyed":false,"createdAt":1577836822009,"model":"openai-responses/writer","own":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}},"total":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}}}');
INSERT INTO abide.runs OVERRIDING SYSTEM VALUE VALUES ('f40eca0f5c083994358a', 15, '0f5cf7a92bc45de3ee0e', 8, '7cb6c0397728c8cc9593', 1, 'running', '{"requestId":"b7b1d4d9-f033-80ad-81c6-be2d573150e6","promptDigest":"eabddeb70add32f78958","isKeyed":false,"createdAt":1577836822104,"model":"openai/builder","own":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}},"total":{"steps":0,"calls":0,"subagents":0,"usage":{"inputTokens":0,"outputTokens":0}}}');


--
-- Data for Name: trees; Type: TABLE DATA; Schema: abide; Owner: -
--

INSERT INTO abide.trees OVERRIDING SYSTEM VALUE VALUES ('89c5c18acfb7d3e90a35', 1, 1, 1, 'release', 1577836820414, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO abide.trees OVERRIDING SYSTEM VALUE VALUES ('0f1ebd4a62de12eb5007', 2, 10, 19, NULL, NULL, NULL, NULL, NULL, -2881530492015505988, 10, 19);
INSERT INTO abide.trees OVERRIDING SYSTEM VALUE VALUES ('ea9ea39dcd4c3ddc1615', 3, 6, 11, NULL, NULL, NULL, NULL, NULL, 1829887162950343904, 6, 11);
INSERT INTO abide.trees OVERRIDING SYSTEM VALUE VALUES ('0f5cf7a92bc45de3ee0e', 4, 10, 24, NULL, 1577836821782, -1945157035072461311, 'process 27053 on example', 1577836823800, -4347116073513957947, 10, 24);


--
-- Name: runs_no_seq; Type: SEQUENCE SET; Schema: abide; Owner: -
--

SELECT pg_catalog.setval('abide.runs_no_seq', 15, true);


--
-- Name: trees_no_seq; Type: SEQUENCE SET; Schema: abide; Owner: -
--

SELECT pg_catalog.setval('abide.trees_no_seq', 4, true);


--
-- Name: abide_store abide_store_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.abide_store
    ADD CONSTRAINT abide_store_pkey PRIMARY KEY (format);


--
-- Name: agents agents_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.agents
    ADD CONSTRAINT agents_pkey PRIMARY KEY (id);


--
-- Name: blobs blobs_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (tree, id);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (namespace, key);


--
-- Name: events events_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (tree_no, seq);


--
-- Name: receipts receipts_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (scope, id);


--
-- Name: runs runs_no_key; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.runs
    ADD CONSTRAINT runs_no_key UNIQUE (no);


--
-- Name: runs runs_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);


--
-- Name: trees trees_pkey; Type: CONSTRAINT; Schema: abide; Owner: -
--

ALTER TABLE ONLY abide.trees
    ADD CONSTRAINT trees_pkey PRIMARY KEY (id);


--
-- Name: agents_by_project; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX agents_by_project ON abide.agents USING btree (project, updated_ms, id);


--
-- Name: agents_by_status; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX agents_by_status ON abide.agents USING btree (status, updated_ms, id);


--
-- Name: agents_by_time; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX agents_by_time ON abide.agents USING btree (updated_ms, id);


--
-- Name: agents_by_tree; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX agents_by_tree ON abide.agents USING btree (tree, updated_ms, id);


--
-- Name: entries_by_key; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX entries_by_key ON abide.entries USING btree (key, namespace);


--
-- Name: events_by_key; Type: INDEX; Schema: abide; Owner: -
--

CREATE UNIQUE INDEX events_by_key ON abide.events USING btree (run_no, key) WHERE (key IS NOT NULL);


--
-- Name: events_by_run; Type: INDEX; Schema: abide; Owner: -
--

CREATE UNIQUE INDEX events_by_run ON abide.events USING btree (run_no, index);


--
-- Name: roots_by_time; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX roots_by_time ON abide.agents USING btree (updated_ms, id) WHERE (parent IS NULL);


--
-- Name: runs_by_agent; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX runs_by_agent ON abide.runs USING btree (agent, turn, id);


--
-- Name: runs_by_tree; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX runs_by_tree ON abide.runs USING btree (tree, turn, id);


--
-- Name: runs_by_turn; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX runs_by_turn ON abide.runs USING btree (turn, id);


--
-- Name: trees_by_due; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX trees_by_due ON abide.trees USING btree (queue, due_ms, id) WHERE (due_ms IS NOT NULL);


--
-- Name: trees_by_fence; Type: INDEX; Schema: abide; Owner: -
--

CREATE INDEX trees_by_fence ON abide.trees USING btree (fence) WHERE (fence IS NOT NULL);


--
-- PostgreSQL database dump complete
--


