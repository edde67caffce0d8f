-- A change is recorded before any file is touched, and is finished after the last one.
CREATE TABLE changes (
    id        INTEGER PRIMARY KEY,
    run       INTEGER NOT NULL,  -- the first change of the command that made it
    command   TEXT NOT NULL,
    time      TEXT NOT NULL,     -- JSON: an RFC 3339 string
    summary   TEXT NOT NULL,
    folders   TEXT NOT NULL,     -- JSON: {made, emptied}
    is_undo   INTEGER NOT NULL,
    finished  INTEGER NOT NULL DEFAULT 0,
    undone_by INTEGER REFERENCES changes ON DELETE SET NULL
) STRICT;

CREATE INDEX changes_by_undo ON changes (undone_by);

CREATE VIEW changes_in_force AS
SELECT change.* FROM changes AS change
LEFT JOIN changes AS undo ON undo.id = change.undone_by
WHERE change.finished AND NOT change.is_undo AND NOT coalesce(undo.finished, 0);

-- NULL bytes mean that there is no file.
CREATE TABLE edits (
    id           INTEGER PRIMARY KEY,
    change       INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    path         TEXT NOT NULL,  -- JSON: a string
    shared       INTEGER NOT NULL,
    before_file  TEXT NOT NULL,  -- JSON: {mode, modified, link}, or null
    after_file   TEXT NOT NULL,
    before_bytes BLOB,
    after_bytes  BLOB
) STRICT;
CREATE INDEX edits_by_change ON edits (change);

CREATE TABLE decisions (
    id     INTEGER PRIMARY KEY,
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    record TEXT NOT NULL  -- JSON
) STRICT;
CREATE INDEX decisions_by_change ON decisions (change);

CREATE TABLE verdicts (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
CREATE TABLE judged (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
