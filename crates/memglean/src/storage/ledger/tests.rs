use std::fs;

use rusqlite::Connection;
use tempfile::TempDir;

use super::*;

fn begin_decision(ledger: &Ledger, status: DecisionStatus) -> ChangeId {
    let decision = Decision {
        id: "a1".into(),
        description: "'); DROP TABLE x; --".into(),
        status,
        ..Default::default()
    };
    ledger.begin_change(&ChangeHeader::default(), &FileEffects::default(), &[decision]).unwrap()
}

fn load_statuses(dir: &TempDir) -> Vec<DecisionStatus> {
    load_decisions(dir.path(), drop).unwrap().iter().map(|decision| decision.status).collect()
}

/// Asserts that both open functions fail alike and leave the file unmodified. Returns the message.
fn get_open_error(dir: &TempDir) -> String {
    let bytes = fs::read(dir.path().join(LEDGER_FILE)).unwrap();
    let message = Ledger::open(dir.path()).err().unwrap().to_string();
    assert_eq!(Ledger::open_or_create(dir.path()).err().unwrap().to_string(), message);
    assert_eq!(fs::read(dir.path().join(LEDGER_FILE)).unwrap(), bytes);
    message
}

#[test]
fn reading_creates_no_file() {
    let dir = TempDir::new().unwrap();
    assert_eq!(load_decisions(&dir.path().join("state"), drop).unwrap(), []);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn ledger_permissions_are_owner_only() {
    use std::os::unix::fs::PermissionsExt;
    let dir = TempDir::new().unwrap();
    let state = dir.path().join("state");
    Ledger::open_or_create(&state).unwrap();
    let modes =
        [state.join(LEDGER_FILE), state].map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);
}

#[test]
fn latest_finished_decision_applies_until_undone() {
    let dir = TempDir::new().unwrap();
    let ledger = Ledger::open_or_create(dir.path()).unwrap();
    ledger.finish_change(begin_decision(&ledger, DecisionStatus::Rejected)).unwrap();
    let accepted = begin_decision(&ledger, DecisionStatus::Accepted);
    assert_eq!(load_statuses(&dir), [DecisionStatus::Rejected]);
    ledger.finish_change(accepted).unwrap();

    let undo = || {
        ledger.begin_change(
            &ChangeHeader { undoes: vec![accepted], ..Default::default() },
            &FileEffects::default(),
            &[],
        )
    };
    ledger.discard_change(undo().unwrap()).unwrap();
    let second_try = undo().unwrap();
    assert_eq!(load_statuses(&dir), [DecisionStatus::Accepted]);
    ledger.finish_change(second_try).unwrap();
    assert_eq!(load_statuses(&dir), [DecisionStatus::Rejected]);
    let undone: Vec<_> = ledger.list_log_entries(None).unwrap().iter().map(|entry| entry.is_undone).collect();
    assert_eq!(undone, [false, true, false]);
}

#[test]
fn newer_format_is_refused_unmodified() {
    let dir = TempDir::new().unwrap();
    Ledger::open_or_create(dir.path())
        .unwrap()
        .write(|db| db.pragma_update(None, "user_version", 7))
        .unwrap();
    assert!(get_open_error(&dir).contains("format 7 is from a newer version of memglean"));
}

#[test]
fn corrupt_ledger_is_refused_unmodified() {
    let dir = TempDir::new().unwrap();
    let path = Ledger::open_or_create(dir.path()).unwrap().path;
    let valid_bytes = fs::read(&path).unwrap();
    let mut corrupted = valid_bytes.clone();
    corrupted[valid_bytes.len() - 4096..].fill(0xa5);
    for bytes in
        [&b"x"[..], b"not a database, only some text", &valid_bytes[..valid_bytes.len() / 2], &corrupted]
    {
        fs::write(&path, bytes).unwrap();
        assert!(get_open_error(&dir).contains("is damaged"));
    }
}

#[test]
fn foreign_database_is_refused_unmodified() {
    let dir = TempDir::new().unwrap();
    Connection::open(dir.path().join(LEDGER_FILE)).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    assert!(get_open_error(&dir).contains("not memglean's"));
}

#[test]
fn format_1_is_read_unmodified_and_migrated_by_first_write() {
    for lazily_created_tables in ["", include_str!("v2.sql")] {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join(LEDGER_FILE);
        let header = format!("PRAGMA application_id = {}; PRAGMA user_version = 1;", SCHEMA.application_id);
        let rows = r#"INSERT INTO changes VALUES (1, 1, 'reject', '"2026-01-01T00:00:00Z"', '', '{}', 0, 1, NULL);
                      INSERT INTO decisions VALUES (1, 1, '{"id": "a0", "status": "rejected"}');"#;
        let sql = [&header, include_str!("v1.sql"), lazily_created_tables, rows].concat();
        Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
        let original_bytes = fs::read(&path).unwrap();

        assert_eq!(load_statuses(&dir), [DecisionStatus::Rejected]);
        assert!(load_dismissed_findings(dir.path()).unwrap().is_empty());
        assert!(fs::read(&path).unwrap() == original_bytes);

        let ledger = Ledger::open_or_create(dir.path()).unwrap();
        let id = begin_decision(&ledger, DecisionStatus::Accepted);
        ledger.insert_annotations(id, &[LedgerAnnotation::Moved(ProjectMove::default())]).unwrap();
        ledger.finish_change(id).unwrap();
        assert_eq!(ledger.run_with_error_context(Database::read_format_version).unwrap(), 2);
        assert_eq!(load_statuses(&dir), [DecisionStatus::Rejected, DecisionStatus::Accepted]);
        assert_eq!(load_project_moves(dir.path()).len(), 1);
    }
}

#[test]
fn cache_returns_latest_value_of_expected_type() {
    let dir = TempDir::new().unwrap();
    let ledger = Ledger::open_or_create(dir.path()).unwrap();
    ledger
        .put_cached_values(CacheTable::Judged, &[("a".into(), 1), ("b".into(), 2), ("a".into(), 3)])
        .unwrap();
    assert_eq!(
        ledger.list_cached_values(CacheTable::Judged).unwrap(),
        [("b".to_owned(), 2), ("a".to_owned(), 3)]
    );
    assert_eq!(ledger.get_cached_value::<String>(CacheTable::Judged, "a").unwrap(), None);
    assert_eq!(ledger.get_cached_value::<u8>(CacheTable::Verdicts, "a").unwrap(), None);
}
