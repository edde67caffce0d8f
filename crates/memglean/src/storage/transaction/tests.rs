use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::rc::Rc;

use memglean_core::facts::MemoryType;
use tempfile::TempDir;

use super::disk::with_fail_point_hook;
use super::*;
use crate::storage::ledger::Decision;

const OLD_INDEX: &str = "- [Old](old.md) — kept\r\n- a note";
const NEW_LINE: &str = "- [New](new.md)";

type Plan = fn(&Fixture, &mut Change) -> Result<()>;

/// A project with one memory, and a state directory.
struct Fixture {
    root: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let fixture = Self { root: TempDir::new().unwrap() };
        fs::create_dir_all(fixture.path("memory")).unwrap();
        fs::write(fixture.path("memory/MEMORY.md"), OLD_INDEX).unwrap();
        fs::write(fixture.path("memory/old.md"), "Old rule.\n").unwrap();
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("files").join(name)
    }

    fn state_dir(&self) -> PathBuf {
        self.root.path().join("state")
    }

    fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn commit(&self, plan: impl FnOnce(&Self, &mut Change) -> Result<()>) -> Result<()> {
        ChangeWriter::new(&self.state_dir(), "test", &Default::default())
            .commit(Timestamp::UNIX_EPOCH, |change| plan(self, change))
            .map(drop)
    }

    /// Every path, with the bytes of each file.
    fn read_tree(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut tree, mut directories) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(directory) = directories.pop() {
            for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
                tree.insert(path.strip_prefix(self.path("")).unwrap().to_owned(), fs::read(&path).ok());
                directories.extend(path.is_dir().then_some(path));
            }
        }
        tree
    }

    fn count_log_entries(&self) -> usize {
        Ledger::open(&self.state_dir())
            .unwrap()
            .map_or(0, |ledger| ledger.list_log_entries(None).unwrap().len())
    }

    fn assert_consistent(&self) {
        let index = self.read_text("memory/MEMORY.md");
        assert!(index.contains("- a note"), "{index}");
        for directory in ["memory", "fresh/memory"] {
            let linked = self.read_text(&format!("{directory}/MEMORY.md")).contains("(new.md)");
            assert!(!linked || self.read_text(&format!("{directory}/new.md")) == "New rule.\n");
        }
        assert!(!index.contains("(old.md)") || self.read_text("memory/old.md") == "Old rule.\n");
        assert!((self.read_text("memory/old.md") + &self.read_text("CLAUDE.md")).contains("Old rule."));
    }
}

fn plan_add(fixture: &Fixture, change: &mut Change) -> Result<()> {
    if !ledger::load_decisions(&fixture.state_dir(), drop)?.is_empty() {
        return Ok(());
    }
    for directory in ["memory", "fresh/memory"].map(|name| fixture.path(name)) {
        change.create_file(&directory.join("new.md"), "New rule.\n")?;
        crate::edit::add_index_lines(change, &directory, &[(NEW_LINE.into(), MemoryType::Feedback)])?;
    }
    change.record_decision(Decision::default());
    Ok(())
}

fn plan_promote(fixture: &Fixture, change: &mut Change) -> Result<()> {
    change.remove_file(&fixture.path("memory/old.md"))?;
    change.edit_file(&fixture.path("memory/MEMORY.md"), |index| {
        let entry = index.lines().iter().position(|line| line.contains("(old.md)"));
        entry.into_iter().for_each(|line_index| index.remove(line_index));
        Ok(())
    })?;
    crate::edit::add_rule(change, &fixture.path("CLAUDE.md"), &"Old rule.".into())
}

fn plan_undo(fixture: &Fixture, change: &mut Change) -> Result<()> {
    plan_undo_with(fixture, change, ModifiedFilePolicy::Refuse)
}

fn plan_undo_with(fixture: &Fixture, change: &mut Change, edited: ModifiedFilePolicy) -> Result<()> {
    let ledger = Ledger::open_or_create(&fixture.state_dir())?;
    let changes: Vec<_> = ledger.list_last_command_changes()?.iter().map(|entry| entry.id).collect();
    change.plan_undo(&ledger, &changes, edited).map(drop)
}

fn append_text(path: &Path, text: &str) {
    OpenOptions::new().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// Injects a failure at each fail point of `plan`: once, like a full disk, and persistently, like a crash.
fn assert_survives_failure_at_every_step(earlier: &[Plan], plan: Plan) {
    let prepared = || {
        let fixture = Fixture::new();
        earlier.iter().for_each(|plan| fixture.commit(plan).unwrap());
        fixture
    };
    let (clean, steps) = (prepared(), Rc::new(Cell::new(0)));
    let (before, counter) = (clean.read_tree(), steps.clone());
    let count = move |_, _: &Path| {
        counter.set(counter.get() + 1);
        Ok(())
    };
    with_fail_point_hook(count, || clean.commit(plan)).unwrap();
    assert!(steps.get() > 10 && clean.read_tree() != before);

    for (failing, is_persistent) in (1..=steps.get()).flat_map(|step| [(step, false), (step, true)]) {
        let (fixture, mut step) = (prepared(), 0);
        let fail = move |_, _: &Path| {
            step += 1;
            if step == failing || (is_persistent && step > failing) {
                Err(ErrorKind::StorageFull.into())
            } else {
                Ok(())
            }
        };
        with_fail_point_hook(fail, || fixture.commit(plan)).unwrap_err();
        fixture.assert_consistent();
        if !is_persistent && failing < steps.get() {
            assert_eq!(fixture.read_tree(), before, "step {failing} was not rolled back");
        }
        fixture.commit(plan).unwrap();
        assert_eq!(fixture.read_tree(), clean.read_tree(), "step {failing}, lasting: {is_persistent}");
        assert_eq!(fixture.count_log_entries(), clean.count_log_entries());
    }
}

#[test]
fn adding_survives_a_failure_at_every_step() {
    assert_survives_failure_at_every_step(&[], plan_add);
}

#[test]
fn moving_survives_a_failure_at_every_step() {
    assert_survives_failure_at_every_step(&[], plan_promote);
}

#[test]
fn undoing_survives_a_failure_at_every_step() {
    assert_survives_failure_at_every_step(&[plan_add], plan_undo);
}

#[test]
fn undo_restores_files_and_directories() {
    let fixture = Fixture::new();
    let modified = || fs::metadata(fixture.path("memory/old.md")).unwrap().modified().unwrap();
    let (before, saved_at) = (fixture.read_tree(), modified());
    for plan in [plan_add, plan_promote, plan_undo, plan_undo] {
        fixture.commit(plan).unwrap();
    }
    assert_eq!((fixture.read_tree(), modified()), (before, saved_at));
    assert_eq!(ledger::load_decisions(&fixture.state_dir(), drop).unwrap(), []);
}

/// <https://github.com/anthropics/claude-code/issues/58736>
#[test]
fn concurrent_append_at_any_step_is_preserved() {
    let fixture = Fixture::new();
    let (index, written) = (fixture.path("memory/MEMORY.md"), Rc::new(Cell::new(0)));
    let counter = written.clone();
    let mut seen = Vec::new();
    let interfere = move |step, path: &Path| -> io::Result<()> {
        if !seen.contains(&(step, path.to_owned())) {
            seen.push((step, path.to_owned()));
            append_text(&index, &format!("\r\n- theirs {}.", counter.replace(counter.get() + 1)));
        }
        Ok(())
    };
    with_fail_point_hook(interfere, || fixture.commit(plan_add)).unwrap();
    let index = fixture.read_text("memory/MEMORY.md");
    assert!(index.contains(NEW_LINE));
    for line in 0..written.get() {
        assert_eq!(index.matches(&format!("- theirs {line}.")).count(), 1, "{index}");
    }
}

#[test]
fn writes_through_stale_handle_are_preserved() {
    let fixture = Fixture::new();
    let mut handle = OpenOptions::new().append(true).open(fixture.path("memory/MEMORY.md")).unwrap();
    let mut lines = vec!["- later\r\n", "\r\n- late\r\n"];
    let write_late = move |step, _: &Path| match step {
        FailPoint::MergeLateWrites => handle.write_all(lines.pop().unwrap_or_default().as_bytes()),
        _ => Ok(()),
    };
    with_fail_point_hook(write_late, || fixture.commit(plan_add)).unwrap();
    assert_eq!(
        fixture.read_text("memory/MEMORY.md"),
        format!("{NEW_LINE}\r\n{OLD_INDEX}\r\n- late\r\n- later\r\n")
    );
}

#[test]
fn append_during_planning_is_preserved() {
    let fixture = Fixture::new();
    let index = fixture.path("memory/MEMORY.md");
    let interrupted = |document: &mut LineDocument| {
        append_text(&index, "\r\n- theirs");
        document.insert(0, "- ours");
        Ok(())
    };
    fixture.commit(|_, change| change.edit_file(&index, interrupted)).unwrap();
    assert_eq!(fixture.read_text("memory/MEMORY.md"), format!("- ours\r\n{OLD_INDEX}\r\n- theirs"));
}

#[test]
fn concurrently_filled_index_aborts_change() {
    let fixture = Fixture::new();
    let mut index = Some(fixture.path("memory/MEMORY.md"));
    let fill = move |_, _: &Path| {
        index.take().inspect(|index| append_text(index, &"\n- filler".repeat(198)));
        Ok(())
    };
    let error = with_fail_point_hook(fill, || fixture.commit(plan_add)).unwrap_err();
    assert!(error.to_string().contains("201 lines"), "{error}");
    assert!(!fixture.path("memory/new.md").exists() && !fixture.path("fresh").exists());
}

#[test]
fn concurrently_created_file_is_not_overwritten() {
    let fixture = Fixture::new();
    let race = |step, path: &Path| match step {
        FailPoint::Swap if path.ends_with("files/memory/new.md") => fs::write(path, "Theirs."),
        _ => Ok(()),
    };
    with_fail_point_hook(race, || fixture.commit(plan_add)).unwrap_err();
    assert_eq!(
        [fixture.read_text("memory/new.md"), fixture.read_text("memory/MEMORY.md")],
        ["Theirs.", OLD_INDEX]
    );
}

#[test]
fn undo_preserves_foreign_lines() {
    let fixture = Fixture::new();
    fixture.commit(plan_add).unwrap();
    append_text(&fixture.path("fresh/memory/MEMORY.md"), "- theirs\n");
    fixture.commit(plan_undo).unwrap();
    assert_eq!(fixture.read_text("fresh/memory/MEMORY.md"), "- theirs\n");
    assert!(!fixture.path("fresh/memory/new.md").exists());
}

#[test]
fn undo_preserves_edited_file_and_its_index_line() {
    let fixture = Fixture::new();
    fixture.commit(plan_add).unwrap();
    append_text(&fixture.path("memory/new.md"), "More.\n");
    let edited = fixture.read_tree();
    assert!(fixture.commit(plan_undo).unwrap_err().to_string().contains("new.md was edited since"));
    assert_eq!(fixture.read_tree(), edited);

    fixture.commit(|fixture, change| plan_undo_with(fixture, change, ModifiedFilePolicy::Keep)).unwrap();
    assert_eq!(fixture.read_text("memory/new.md"), "New rule.\nMore.\n");
    assert!(fixture.read_text("memory/MEMORY.md").contains(NEW_LINE));
    assert!(!fixture.path("fresh").exists());
}

#[test]
fn undo_refuses_to_overwrite_new_file() {
    let fixture = Fixture::new();
    fixture.commit(plan_promote).unwrap();
    fs::write(fixture.path("memory/old.md"), "Another.").unwrap();
    fixture.commit(plan_undo).unwrap_err();
    assert_eq!(fixture.read_text("memory/old.md"), "Another.");
}

#[test]
fn read_only_index_is_refused() {
    let fixture = Fixture::new();
    let mut permissions = fs::metadata(fixture.path("memory/MEMORY.md")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(fixture.path("memory/MEMORY.md"), permissions).unwrap();
    let before = fixture.read_tree();
    assert!(fixture.commit(plan_add).unwrap_err().to_string().ends_with("MEMORY.md is read-only"));
    assert_eq!(fixture.read_tree(), before);
}

#[cfg(unix)]
#[test]
fn symlinks_and_permissions_are_preserved() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let fixture = Fixture::new();
    for name in ["MEMORY.md", "old.md"] {
        fs::rename(fixture.path("memory").join(name), fixture.path(name)).unwrap();
        symlink(Path::new("..").join(name), fixture.path("memory").join(name)).unwrap();
    }
    symlink("not-yet.md", fixture.path("CLAUDE.md")).unwrap();
    fs::set_permissions(fixture.path("MEMORY.md"), fs::Permissions::from_mode(0o640)).unwrap();
    let before = fixture.read_tree();

    fixture.commit(plan_promote).unwrap();
    assert_eq!([fixture.read_text("MEMORY.md"), fixture.read_text("old.md")], ["- a note", "Old rule.\n"]);
    assert_eq!(fixture.read_text("not-yet.md"), "- Old rule.\n");
    fixture.commit(plan_undo).unwrap();
    assert_eq!(fixture.read_tree(), before);
    assert!(
        ["memory/MEMORY.md", "memory/old.md", "CLAUDE.md"].iter().all(|name| fixture.path(name).is_symlink())
    );
    assert_eq!(fs::metadata(fixture.path("MEMORY.md")).unwrap().permissions().mode() & 0o777, 0o640);
}
