CREATE TABLE transcripts (
    path    TEXT PRIMARY KEY,
    is_kept INTEGER NOT NULL,  -- the transcript was found missing while `keep` was on
    depth   INTEGER NOT NULL,  -- the discriminant of ScanDepth
    scan    BLOB NOT NULL
) STRICT;
CREATE INDEX transcripts_by_depth ON transcripts (is_kept, depth);
CREATE TABLE facts (path TEXT PRIMARY KEY, ranker INTEGER NOT NULL, ranked BLOB NOT NULL) STRICT;
