-- Other tables refer to a tree or a run by its number `n`, which is local to this file.

-- A commit that appends events does not update `revision` or `last_seq`: see the view `heads`.
CREATE TABLE trees (
    n        INTEGER PRIMARY KEY,
    id       TEXT NOT NULL,
    revision INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    queue    TEXT,
    due_at   INTEGER
) STRICT;

CREATE TABLE agents (
    id         TEXT NOT NULL,
    tree       INTEGER NOT NULL,
    parent     TEXT,
    is_root    INTEGER NOT NULL AS (parent IS NULL),
    origin     TEXT NOT NULL,
    project    TEXT NOT NULL,
    status     TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    version    INTEGER NOT NULL,
    body       TEXT NOT NULL
) STRICT;

CREATE TABLE runs (
    n       INTEGER PRIMARY KEY,
    id      TEXT NOT NULL,
    tree    INTEGER NOT NULL,
    agent   TEXT NOT NULL,
    turn    INTEGER NOT NULL,
    status  TEXT NOT NULL,
    version INTEGER NOT NULL,
    body    TEXT NOT NULL
) STRICT;

-- `place` is the tree's number times 10^11, plus the event's sequence number.
CREATE TABLE events (
    place     INTEGER PRIMARY KEY,
    run       INTEGER NOT NULL,
    idx       INTEGER NOT NULL,
    marked    INTEGER NOT NULL,
    revision  INTEGER NOT NULL,
    commit_id INTEGER,
    kind      TEXT NOT NULL,
    at        INTEGER NOT NULL,
    key       TEXT,
    payload   TEXT NOT NULL
) STRICT;

CREATE TABLE blobs (
    tree INTEGER NOT NULL,
    id   TEXT NOT NULL,
    data BLOB NOT NULL
) STRICT;

CREATE TABLE entries (
    namespace TEXT NOT NULL,
    key       TEXT NOT NULL,
    version   INTEGER NOT NULL,
    value     TEXT NOT NULL
) STRICT;

CREATE TABLE entries_head (revision INTEGER NOT NULL) STRICT;
INSERT INTO entries_head VALUES (0);

CREATE TABLE leases (
    tree       INTEGER PRIMARY KEY,
    fence      TEXT NOT NULL,
    holder     TEXT NOT NULL,
    presence   TEXT,
    expires_at INTEGER
) STRICT;

-- `tree` is 0 for a commit to entries, and for one that deleted its tree.
CREATE TABLE receipts (
    tree      INTEGER NOT NULL,
    commit_id INTEGER NOT NULL,
    revision  INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    PRIMARY KEY (tree, commit_id)
) STRICT, WITHOUT ROWID;

-- Each tree's current counters, with the run and index of the event at `last_seq` if that event
-- still exists.
CREATE VIEW heads AS
SELECT t.n, t.id, t.queue, t.due_at,
       max(t.revision, ifnull(e.revision, 0)) AS revision,
       max(t.last_seq, ifnull(e.place % 100000000000, 0)) AS last_seq,
       iif(e.place % 100000000000 >= t.last_seq, e.run, NULL) AS last_run,
       iif(e.place % 100000000000 >= t.last_seq, e.idx, NULL) AS last_idx
FROM trees t
LEFT JOIN events e ON e.place = (
    SELECT max(place) FROM events
    WHERE place > t.n * 100000000000 AND place < (t.n + 1) * 100000000000
);

-- Events with tree and run ids in place of numbers, for people who query the file by hand.
CREATE VIEW journal AS
SELECT t.id AS tree, e.place % 100000000000 AS seq, r.agent, r.id AS run, e.idx, e.kind, e.at,
       e.key, e.payload
FROM trees t
CROSS JOIN events e ON e.place > t.n * 100000000000 AND e.place < (t.n + 1) * 100000000000
CROSS JOIN runs r ON r.n = e.run;
