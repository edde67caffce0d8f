//! Opens and migrates the SQLite files of the ledger and the turn store.
//!
//! Only a write transaction migrates, so a dry run or a read-only disk leaves an older format as it is. Queries on
//! a table that a later format added therefore go through [`Database::read_or_default`].

use std::fs::{DirBuilder, File, OpenOptions};
use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{ErrorKind, create_error};

/// Identifies one kind of database file, and defines its tables.
pub struct Schema {
    /// The value of `PRAGMA application_id`.
    pub application_id: u32,
    pub page_bytes: u32,
    /// The SQL at index `n` converts format `n` to format `n + 1`. Never edit a released migration: append one.
    pub migrations: &'static [&'static str],
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(
        "format {version} is from a newer version of memglean; this one reads up to format {max_version}"
    )]
    NewerFormat { version: usize, max_version: usize },
    #[error("the database is not memglean's")]
    ForeignApplication,
    #[error("{0}")]
    Corrupt(String),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

impl DatabaseError {
    /// Whether the file's content is invalid, as opposed to inaccessible or unsupported.
    pub fn is_corruption(&self) -> bool {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        match self {
            Self::NewerFormat { .. } | Self::ForeignApplication => false,
            Self::Corrupt(_) => true,
            // An error without a code is a column value of an unexpected type.
            Self::Sqlite(error) => matches!(
                error.sqlite_error_code(),
                None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown)
            ),
        }
    }
}

/// A connection to a file that is empty or has a supported format of `schema`.
pub struct Database {
    connection: Connection,
    schema: &'static Schema,
}

impl Database {
    /// Opens the existing file at `path`. With `is_durable`, committed transactions survive a power failure.
    pub fn open(
        path: &Path,
        schema: &'static Schema,
        busy_timeout: Duration,
        is_durable: bool,
    ) -> Result<Self, DatabaseError> {
        // SQLite treats a one-byte file as an empty database, and would overwrite it.
        if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 1) {
            return Err(DatabaseError::Corrupt("file is not a database".to_owned()));
        }
        // Readers need write access too, to roll back the journal of a crashed process.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(busy_timeout)?;
        connection.pragma_update(None, "page_size", schema.page_bytes)?;
        // Erased text must not remain in a free page or a temporary file.
        connection.execute_batch(
            "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA foreign_keys = ON",
        )?;
        connection.pragma_update(None, "synchronous", if is_durable { "FULL" } else { "OFF" })?;
        let database = Self { connection, schema };
        database.read_format_version()?;
        Ok(database)
    }

    /// The number of migrations applied, which is 0 for an empty file.
    pub fn read_format_version(&self) -> Result<usize, DatabaseError> {
        let query =
            "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_schema)";
        let (application_id, version, object_count): (i64, i64, i64) =
            self.connection.query_row(query, [], |row| row.try_into())?;
        let max_version = self.schema.migrations.len();
        match usize::try_from(version) {
            Ok(0) if application_id == 0 && object_count == 0 => Ok(0),
            Ok(version @ 1..) if application_id == i64::from(self.schema.application_id) => {
                if version > max_version {
                    Err(DatabaseError::NewerFormat { version, max_version })
                } else {
                    Ok(version)
                }
            }
            _ => Err(DatabaseError::ForeignApplication),
        }
    }

    /// Reads every page of the file, and fails at the first inconsistency.
    pub fn check_integrity(&self) -> Result<(), DatabaseError> {
        let report: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        match report.lines().last().unwrap_or_default() {
            "ok" => Ok(()),
            problem => Err(DatabaseError::Corrupt(problem.to_owned())),
        }
    }

    /// Runs `queries` in one read transaction.
    pub fn read<T>(
        &self,
        queries: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, DatabaseError> {
        let transaction = self.connection.unchecked_transaction()?;
        let value = queries(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }

    /// As [`Self::read`], but returns the default value if the file has no `table` yet.
    pub fn read_or_default<T: Default>(
        &self,
        table: &str,
        queries: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, DatabaseError> {
        self.read(|db| {
            let has_table = db.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?")?.exists([table])?;
            if has_table { queries(db) } else { Ok(T::default()) }
        })
    }

    /// Runs the pending migrations and then `statements`, in one write transaction.
    pub fn write<T>(
        &self,
        statements: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, DatabaseError> {
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        for (version, migration) in (1_u32..).zip(self.schema.migrations).skip(self.read_format_version()?) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
            transaction.pragma_update(None, "application_id", self.schema.application_id)?;
        }
        let value = statements(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }

    /// Rewrites the file. `secure_delete` zeroes a deleted row, but not the copies left by page rebalancing.
    pub fn vacuum(&self) -> Result<(), DatabaseError> {
        Ok(self.connection.execute_batch("VACUUM")?)
    }
}

/// Opens a corrupt or truncated file read-only and without validation, to recover its rows.
pub fn open_corrupt_read_only(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // This makes SQLite ignore the page count in the header.
    connection.pragma_update(None, "writable_schema", true)?;
    Ok(connection)
}

/// Creates an empty database file at `path` unless it exists. SQLite would make it readable by all users.
pub fn create_database_file(path: &Path) -> anyhow::Result<()> {
    // Closing another handle to an existing file would release this process's POSIX locks on it.
    if path.exists() { Ok(()) } else { open_private_file(path).map(drop) }
}

/// Opens `path` for writing. A missing file or parent directory is created with owner-only permissions.
pub fn open_private_file(path: &Path) -> anyhow::Result<File> {
    let (mut directory_builder, mut options) = (DirBuilder::new(), OpenOptions::new());
    directory_builder.recursive(true);
    options.write(true).create(true).truncate(false);
    // On Windows, new files inherit the access control list of the user's profile directory.
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        directory_builder.mode(0o700);
        options.mode(0o600);
    }
    let created = path.parent().map_or(Ok(()), |directory| directory_builder.create(directory));
    created.and_then(|()| options.open(path)).map_err(|error| {
        create_error(
            ErrorKind::Storage,
            format!("cannot write {}: {error}", path.display()),
            "free some disk space, or set MEMGLEAN_HOME to a writable directory",
        )
    })
}

/// A column value that is stored as JSON text.
pub struct JsonColumn<T>(pub T);

impl<T: Serialize> ToSql for JsonColumn<T> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(parameter)
    }
}

impl<T: DeserializeOwned> FromSql for JsonColumn<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    const CREATE: &str = "CREATE TABLE old (value); INSERT INTO old VALUES (7)";
    const EXTEND: &str = "CREATE TABLE new (value); INSERT INTO new SELECT value FROM old";
    const V1: Schema = Schema { application_id: 1, page_bytes: 4096, migrations: &[CREATE] };
    const V2: Schema = Schema { migrations: &[CREATE, EXTEND], ..V1 };
    const INVALID_V3: Schema = Schema { migrations: &[CREATE, EXTEND, "not SQL"], ..V1 };

    #[test]
    fn migrations_run_atomically_and_only_on_write() {
        let file = NamedTempFile::new().unwrap();
        let open = |schema| Database::open(file.path(), schema, Duration::ZERO, false);
        let read_new_value = || {
            let query = |db: &Connection| db.query_row("SELECT value FROM new", [], |row| row.get(0));
            open(&V2).unwrap().read_or_default::<Option<i64>>("new", query).unwrap()
        };
        open(&V1).unwrap().write(|_| Ok(())).unwrap();

        open(&INVALID_V3).unwrap().write(|_| Ok(())).unwrap_err();
        assert_eq!(read_new_value(), None);
        assert_eq!(open(&V1).unwrap().read_format_version().unwrap(), 1);

        open(&V2).unwrap().write(|_| Ok(())).unwrap();
        assert_eq!(read_new_value(), Some(7));
        assert!(matches!(open(&V1), Err(DatabaseError::NewerFormat { version: 2, max_version: 1 })));
    }
}
