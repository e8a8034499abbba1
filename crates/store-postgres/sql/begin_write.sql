    -- Only in READ COMMITTED does a statement see what was committed while it waited for a row
    -- lock.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A plan that is made while a table is tiny is still in use when the table is large.
    SET LOCAL enable_seqscan = off;
