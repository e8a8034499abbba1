-- Format 1. The client replaces the default schema name with the configured one.
--
-- A write to a tree first locks its row in `trees`, and a write to the entries first locks the row
-- in `abide_store`. Those locks keep the tables consistent, which avoids the cost of foreign keys.

CREATE TABLE abide.abide_store (
    format           integer PRIMARY KEY,
    entries_revision bigint NOT NULL
);
INSERT INTO abide.abide_store VALUES (1, 0);

CREATE TABLE abide.trees (
    id              text COLLATE "C" PRIMARY KEY,
    no              bigint GENERATED ALWAYS AS IDENTITY,
    revision        bigint NOT NULL DEFAULT 0,
    last_seq        bigint NOT NULL DEFAULT 0,
    queue           text COLLATE "C",
    due_ms          bigint,
    -- The latest lease, until it is released.
    fence           bigint,
    holder          text,
    expires_ms      bigint,
    -- The receipt of the owner's latest conditional append.
    append_id       bigint,
    append_revision bigint,
    append_seq      bigint
) WITH (fillfactor = 70);
CREATE INDEX trees_by_due ON abide.trees (queue, due_ms, id) WHERE due_ms IS NOT NULL;
CREATE INDEX trees_by_fence ON abide.trees (fence) WHERE fence IS NOT NULL;

CREATE TABLE abide.agents (
    id         text COLLATE "C" PRIMARY KEY,
    tree       text COLLATE "C" NOT NULL,
    version    bigint NOT NULL,
    parent     text COLLATE "C",
    origin     text COLLATE "C" NOT NULL,
    project    text COLLATE "C" NOT NULL,
    status     text COLLATE "C" NOT NULL,
    updated_ms bigint NOT NULL,
    body       text NOT NULL
);
CREATE INDEX agents_by_time ON abide.agents (updated_ms, id);
CREATE INDEX agents_by_tree ON abide.agents (tree, updated_ms, id);
CREATE INDEX agents_by_project ON abide.agents (project, updated_ms, id);
CREATE INDEX agents_by_status ON abide.agents (status, updated_ms, id);
CREATE INDEX roots_by_time ON abide.agents (updated_ms, id) WHERE parent IS NULL;

CREATE TABLE abide.runs (
    id      text COLLATE "C" PRIMARY KEY,
    no      bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    tree    text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    agent   text COLLATE "C" NOT NULL,
    turn    bigint NOT NULL,
    status  text COLLATE "C" NOT NULL,
    body    text NOT NULL
);
CREATE INDEX runs_by_turn ON abide.runs (turn, id);
CREATE INDEX runs_by_tree ON abide.runs (tree, turn, id);
CREATE INDEX runs_by_agent ON abide.runs (agent, turn, id);

-- This is the largest table, so it refers to trees and runs by number. The `journal` view has ids.
CREATE TABLE abide.events (
    tree_no bigint NOT NULL,
    seq     bigint NOT NULL,
    run_no  bigint NOT NULL,
    index   bigint NOT NULL,
    at_ms   bigint NOT NULL,
    kind    text COLLATE "C" NOT NULL,
    key     text COLLATE "C",
    payload text NOT NULL,
    PRIMARY KEY (tree_no, seq)
);
CREATE UNIQUE INDEX events_by_run ON abide.events (run_no, index);
CREATE UNIQUE INDEX events_by_key ON abide.events (run_no, key) WHERE key IS NOT NULL;

CREATE VIEW abide.journal AS
SELECT t.id AS tree, e.seq, r.agent, r.id AS run, e.index, e.at_ms, e.kind, e.key, e.payload
FROM abide.trees t
JOIN abide.events e ON e.tree_no = t.no
JOIN abide.runs r ON r.no = e.run_no;

CREATE TABLE abide.blobs (
    tree text COLLATE "C" NOT NULL,
    id   text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (tree, id)
);

CREATE TABLE abide.entries (
    namespace text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL,
    version   bigint NOT NULL,
    value     text NOT NULL,
    PRIMARY KEY (namespace, key)
);
CREATE INDEX entries_by_key ON abide.entries (key, namespace);

-- Receipts make it safe to send a commit twice. The scope is `entries`, or `tree:` and a tree's id.
CREATE TABLE abide.receipts (
    scope    text COLLATE "C" NOT NULL,
    id       bigint NOT NULL,
    revision bigint NOT NULL,
    last_seq bigint NOT NULL,
    at       timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (scope, id)
);

-- Rows as they were before `abide store repair` changed them.
CREATE TABLE abide.repairs (
    at      timestamptz NOT NULL DEFAULT now(),
    place   text NOT NULL,
    old_row json NOT NULL
);
