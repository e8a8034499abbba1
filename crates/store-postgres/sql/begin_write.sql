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
