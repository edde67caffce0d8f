-- Format 1 created these tables on first use, so a ledger may already have them.

CREATE TABLE IF NOT EXISTS marks (
    id     INTEGER PRIMARY KEY,
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    record TEXT NOT NULL  -- JSON
) STRICT;

-- Chunks of large files, shared between versions.
CREATE TABLE IF NOT EXISTS pieces (
    id       INTEGER PRIMARY KEY,  -- listed under `pieces` in an edit's before_file or after_file
    checksum INTEGER NOT NULL,
    last_use INTEGER NOT NULL,     -- ID of the latest change that references the chunk
    bytes    BLOB NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS pieces_by_checksum ON pieces (checksum);
