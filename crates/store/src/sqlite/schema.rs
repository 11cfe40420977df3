//! The tables of each file.

/// Kept in `user_version`. Each record's body has a version of its own.
pub const FORMAT: i64 = 1;

pub const RECORDS: &str = "
    BEGIN;
    CREATE TABLE records (
        kind TEXT NOT NULL,
        key  TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    ) STRICT;
    CREATE TABLE head (revision INTEGER NOT NULL) STRICT;
    INSERT INTO head VALUES (0);
    PRAGMA user_version = 1;
    COMMIT;
";

pub const SERIES: &str = "
    BEGIN;
    CREATE TABLE entries (
        kind TEXT NOT NULL,
        key  TEXT NOT NULL,
        at   INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    ) STRICT;
    CREATE INDEX entries_by_age ON entries (kind, at);
    PRAGMA user_version = 1;
    COMMIT;
";

pub const LOGS: &str = "
    BEGIN;
    CREATE TABLE groups (
        id             INTEGER PRIMARY KEY AUTOINCREMENT,
        name           TEXT NOT NULL UNIQUE,
        created_at     INTEGER NOT NULL,
        retention_days INTEGER,
        settings       TEXT NOT NULL,
        bytes          INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE TABLE streams (
        id          INTEGER PRIMARY KEY AUTOINCREMENT,
        group_id    INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
        name        TEXT NOT NULL,
        created_at  INTEGER NOT NULL,
        first_at    INTEGER,
        last_at     INTEGER,
        ingested_at INTEGER,
        UNIQUE (group_id, name)
    ) STRICT;
    CREATE TABLE sources (
        id         INTEGER PRIMARY KEY AUTOINCREMENT,
        cluster    TEXT NOT NULL,
        task       TEXT NOT NULL,
        container  TEXT NOT NULL,
        service    TEXT,
        stream_id  INTEGER NOT NULL,
        position   TEXT NOT NULL,
        is_ended   INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        UNIQUE (cluster, task, container)
    ) STRICT;
    CREATE TABLE chunks (
        id          INTEGER PRIMARY KEY AUTOINCREMENT,
        group_id    INTEGER NOT NULL,
        stream_id   INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
        source_id   INTEGER,
        first_at    INTEGER NOT NULL,
        last_at     INTEGER NOT NULL,
        ingested_at INTEGER NOT NULL,
        bytes       INTEGER NOT NULL,
        body        BLOB NOT NULL
    ) STRICT;
    CREATE INDEX sources_by_service ON sources (cluster, service);
    CREATE INDEX chunks_by_group ON chunks (group_id, first_at, last_at, stream_id);
    CREATE INDEX chunks_by_stream ON chunks (stream_id, first_at, last_at);
    CREATE INDEX chunks_by_source ON chunks (source_id);
    CREATE TRIGGER charge AFTER INSERT ON chunks BEGIN
        UPDATE groups SET bytes = bytes + NEW.bytes WHERE id = NEW.group_id;
    END;
    CREATE TRIGGER refund AFTER DELETE ON chunks BEGIN
        UPDATE groups SET bytes = bytes - OLD.bytes WHERE id = OLD.group_id;
    END;
    PRAGMA user_version = 1;
    COMMIT;
";
