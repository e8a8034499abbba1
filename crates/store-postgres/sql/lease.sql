-- Leases, timed by the server's clock. Like a commit, each change is one CALL.

CREATE FUNCTION abide.now_ms() RETURNS bigint
LANGUAGE sql AS $$ SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint $$;

-- Claims `_tree`, or else the first tree that is due in `_queue`. Returns the tree if one was
-- found, and its owner if someone else holds the lease.
CREATE PROCEDURE abide.claim(
    _tree text, _queue text, _fence bigint, _holder text, _ttl_ms bigint,
    INOUT found_tree text = NULL, INOUT rival text = NULL, INOUT rival_expires_ms bigint = NULL)
LANGUAGE plpgsql AS $$
DECLARE
    t abide.trees;
    _now_ms bigint := abide.now_ms();
BEGIN
    -- begin_write
    SET LOCAL lock_timeout = '10s';
    IF _tree IS NOT NULL THEN
        SELECT * INTO t FROM abide.trees WHERE id = _tree FOR UPDATE;
    ELSE
        -- A retried claim gets the same tree as the first attempt, even if the two run
        -- concurrently.
        PERFORM pg_advisory_xact_lock(_fence);
        SELECT * INTO t FROM abide.trees
        WHERE fence = _fence AND queue IS NOT DISTINCT FROM _queue LIMIT 1 FOR UPDATE;
        IF NOT FOUND THEN
            SELECT * INTO t FROM abide.trees
            WHERE queue = _queue AND due_ms <= _now_ms AND (fence IS NULL OR expires_ms <= _now_ms)
            ORDER BY due_ms, id LIMIT 1 FOR UPDATE SKIP LOCKED;
        END IF;
    END IF;
    found_tree := t.id;
    IF t.fence <> _fence AND t.expires_ms > abide.now_ms() THEN
        rival := t.holder;
        rival_expires_ms := t.expires_ms;
        ROLLBACK;
    ELSE
        UPDATE abide.trees SET fence = _fence, holder = _holder, expires_ms = abide.now_ms() + _ttl_ms
        WHERE id = t.id;
        COMMIT;
    END IF;
END $$;

CREATE PROCEDURE abide.renew(_tree text, _fence bigint, _ttl_ms bigint, INOUT held boolean = NULL)
LANGUAGE plpgsql AS $$
BEGIN
    -- begin_write
    SET LOCAL lock_timeout = '10s';
    UPDATE abide.trees SET expires_ms = coalesce(abide.now_ms() + _ttl_ms, expires_ms)
    WHERE id = _tree AND fence IS NOT DISTINCT FROM _fence;
    held := FOUND;
    COMMIT;
END $$;

CREATE PROCEDURE abide.release(_tree text, _fence bigint)
LANGUAGE plpgsql AS $$
DECLARE
    _due_ms bigint;
BEGIN
    -- begin_write
    SET LOCAL lock_timeout = '10s';
    UPDATE abide.trees SET fence = NULL, holder = NULL, expires_ms = NULL
    WHERE id = _tree AND fence IS NOT DISTINCT FROM _fence RETURNING due_ms INTO _due_ms;
    COMMIT;
    IF _due_ms IS NOT NULL THEN
        PERFORM pg_notify('abide', 'queues');
    END IF;
END $$;
