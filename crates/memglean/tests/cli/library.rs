//! The public API of both libraries, compared with what the command line prints and writes.

use std::fs;
use std::sync::{Arc, Mutex};

use memglean::{
    AcceptOptions, ApplyAction, AuditOptions, ChangeReport, ConsentRequest, Error, ErrorKind, EventHandler,
    FactOptions, FileAction, FindingKind, Hint, History, HistoryQuery, InstructionScope, Level, Memglean,
    MemgleanBuilder, MemorySelector, MemoryType, NewRule, Operation, OperationResult, Proposal,
    ProposeOptions, ResultFilter, Status, UndoOptions, WarningKind,
};
use memglean_core::propose::Proposer;
use memglean_core::turns::Scanner;

use crate::support::{Sandbox, get_repository_root};

/// Records events, and gives the same answer to every consent request.
#[derive(Default)]
struct RecordingHandler {
    consent: Option<bool>,
    messages: Mutex<Vec<(Level, String)>>,
    requests: Mutex<Vec<ConsentRequest>>,
}

impl EventHandler for RecordingHandler {
    fn emit(&self, level: Level, message: String) {
        self.messages.lock().unwrap().push((level, message));
    }

    fn request_consent(&self, request: &ConsentRequest, _: &str) -> Option<bool> {
        self.requests.lock().unwrap().push(request.clone());
        self.consent
    }
}

/// A builder that reads nothing outside `sandbox`.
fn create_builder(sandbox: &Sandbox) -> MemgleanBuilder {
    Memglean::builder()
        .variables([("MEMGLEAN_HOME", sandbox.home.join("memglean"))])
        .home(&sandbox.home)
        .working_directory(&sandbox.home)
}

fn create_recording_library(sandbox: &Sandbox, consent: Option<bool>) -> (Memglean, Arc<RecordingHandler>) {
    let handler = Arc::new(RecordingHandler { consent, ..RecordingHandler::default() });
    (create_builder(sandbox).event_handler(handler.clone()).build().unwrap(), handler)
}

fn create_sandbox_with_rules() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user("From now on, always use pnpm instead of npm");
    sandbox.create_session("blog", "2026-11-20").append_user("Never commit directly to the main branch");
    sandbox
}

fn load_project_history(memglean: &Memglean, project: &str) -> History {
    memglean.load_history(&HistoryQuery { projects: vec![project.to_owned()], ..Default::default() }).unwrap()
}

fn list_new_proposals(memglean: &Memglean, history: &History) -> Vec<Proposal> {
    memglean.generate_proposals(history, &ProposeOptions::default()).unwrap().proposals
}

fn create_accept_operation(proposals: Vec<Proposal>) -> Operation {
    Operation::Accept { proposals: proposals.into(), options: AcceptOptions::default() }
}

fn commit_operation(memglean: &Memglean, operation: Operation) -> Result<OperationResult, Error> {
    let history = memglean.load_history(&HistoryQuery::default())?;
    Ok(memglean.commit_change(&history, &[operation])?.results.remove(0))
}

fn add_rule(memglean: &Memglean, text: &str) {
    let rule = NewRule { text: text.to_owned(), project: Some("shop".to_owned()), ..NewRule::default() };
    commit_operation(memglean, Operation::Add { rule, options: AcceptOptions::default() }).unwrap();
}

#[test]
fn core_entries_equal_show_output() {
    let (sandbox, demo) = (Sandbox::new(), get_repository_root().join("fixtures/demo"));
    let scan = Scanner::default().scan(std::slice::from_ref(&demo), None, &|_, _| {});
    let entries = Proposer::default().entries(&scan.turns);
    assert!(entries.len() > 5, "{entries:?}");

    let ids = entries.iter().map(|entry| entry.proposal.id.as_str());
    let args: Vec<_> = ["show", "--from", demo.to_str().unwrap()].into_iter().chain(ids).collect();
    let rows = sandbox.run_json(&args);
    assert_eq!(rows.len(), entries.len());
    for (entry, row) in entries.iter().zip(rows) {
        assert_eq!(row["id"], entry.proposal.id);
        assert_eq!(row["file_text"], entry.file_text);
        assert_eq!(row["index_line"], entry.index_line);
    }
}

#[test]
fn filtered_facts_and_proposals_equal_command_output() {
    let (sandbox, demo) = (Sandbox::new(), get_repository_root().join("fixtures/demo"));
    let memglean = create_builder(&sandbox).build().unwrap();
    let history = memglean.load_history(&HistoryQuery::default().paths([&demo])).unwrap();
    let filter =
        ResultFilter { types: vec![MemoryType::Feedback], limit: Some(3), ..ResultFilter::default() };
    let list_field = |command, field: &str| -> Vec<String> {
        let rows = sandbox.run_json(&[command, demo.to_str().unwrap(), "--type", "feedback", "--limit", "3"]);
        rows.iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
    };

    let options = ProposeOptions { filter: filter.clone(), ..ProposeOptions::default() };
    let list = memglean.generate_proposals(&history, &options).unwrap();
    assert!(list.proposals.len() == 3 && list.total_count > 3, "{list:?}");
    assert_eq!(
        Vec::from_iter(list.proposals.into_iter().map(|proposal| proposal.id)),
        list_field("propose", "id")
    );
    let facts = memglean.extract_facts(&history, &FactOptions { filter, ..FactOptions::default() }).unwrap();
    assert_eq!(Vec::from_iter(facts.into_iter().map(|fact| fact.quote)), list_field("facts", "quote"));
}

#[test]
fn history_query_uses_fixed_clock_and_searches() {
    let sandbox = create_sandbox_with_rules();
    let memglean =
        create_builder(&sandbox).fixed_time("2026-11-22T12:00:00Z".parse().unwrap()).build().unwrap();
    let recent =
        memglean.load_history(&HistoryQuery { since: Some("7d".into()), ..Default::default() }).unwrap();
    assert_eq!(
        Vec::from_iter(recent.turns.iter().map(|turn| &*turn.text)),
        ["Never commit directly to the main branch"]
    );

    let history = memglean.load_history(&HistoryQuery::default().search("PNPM")).unwrap();
    let [turn] = history.search_matches()[..] else { panic!("expected one match in {history:?}") };
    let batch = memglean.find_proposals(&history, std::slice::from_ref(&turn.id)).unwrap();
    assert!(batch.proposals()[0].description.contains("pnpm"), "{batch:?}");
}

#[test]
fn edited_proposal_is_loaded_after_commit_until_undo() {
    let sandbox = create_sandbox_with_rules();
    let memglean = create_builder(&sandbox).build().unwrap();
    let history = load_project_history(&memglean, "shop");
    let mut proposals = list_new_proposals(&memglean, &history);
    proposals[0].description = "Install with pnpm".to_owned();
    proposals[0].body = "Install with pnpm.".to_owned();
    let operations = [create_accept_operation(proposals)];

    let plan = memglean.plan_change(&history, &operations).unwrap();
    assert!(plan.has_changes && plan.change_id.is_none() && !sandbox.memory_dir("shop").exists(), "{plan:?}");
    assert_eq!(Vec::from_iter(plan.diffs.iter().map(|file| file.action)), [FileAction::Created; 2]);

    let ChangeReport { results, change_id, .. } = memglean.commit_change(&history, &operations).unwrap();
    let [OperationResult::Accepted { results, .. }] = &results[..] else { panic!("{results:?}") };
    assert_eq!(results[0].action, ApplyAction::Accepted);
    let loaded = memglean.load_memory(&sandbox.create_project("shop"));
    assert_eq!(loaded.memory_dir, sandbox.memory_dir("shop"));
    assert_eq!(loaded.memories, [results[0].path.clone().unwrap()]);
    assert!(loaded.index_lines[0].starts_with("- [Install with pnpm]("), "{loaded:?}");
    assert_eq!(sandbox.run_json(&["propose", "--all", "--project", "shop"])[0]["status"], "accepted");
    assert_eq!(memglean.generate_proposals(&history, &ProposeOptions::default()).unwrap().decided_count, 1);
    assert_eq!(Some(memglean.list_changes(None).unwrap()[0].id), change_id);

    let undo = || commit_operation(&memglean, Operation::Undo(UndoOptions::default())).unwrap();
    assert!(matches!(undo(), OperationResult::Undone(Some(summary)) if summary == "apply: 1 accepted"));
    assert!(!sandbox.memory_dir("shop").exists());
    assert!(matches!(undo(), OperationResult::Undone(None)));
}

#[test]
fn several_operations_commit_as_one_change() {
    let sandbox = create_sandbox_with_rules();
    let memglean = create_builder(&sandbox).build().unwrap();
    let history = memglean.load_history(&HistoryQuery::default()).unwrap();
    let (shop, blog): (Vec<_>, Vec<_>) = list_new_proposals(&memglean, &history)
        .into_iter()
        .partition(|proposal| proposal.project.ends_with("shop"));

    for conflicting in [Operation::Reject(shop.clone().into()), Operation::Repair] {
        let error = memglean
            .commit_change(&history, &[create_accept_operation(shop.clone()), conflicting])
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
    }
    memglean
        .commit_change(&history, &[create_accept_operation(shop), Operation::Reject(blog.into())])
        .unwrap();
    let [change] = &memglean.list_changes(None).unwrap()[..] else { panic!("expected one change") };
    assert_eq!(change.summary, "1 accepted; 1 rejected");
    let statuses = change.list_proposals().into_iter().map(|proposal| proposal.status);
    assert_eq!(Vec::from_iter(statuses), [Status::Accepted, Status::Rejected]);
}

#[test]
fn invalid_proposal_fails_whole_change() {
    let sandbox = create_sandbox_with_rules();
    let memglean = create_builder(&sandbox).build().unwrap();
    let mut proposals =
        list_new_proposals(&memglean, &memglean.load_history(&HistoryQuery::default()).unwrap());
    proposals[1].project = "../elsewhere".into();

    let error = commit_operation(&memglean, create_accept_operation(proposals)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().starts_with("proposal at index 1: `project`"), "{error}");
    assert!(memglean.list_changes(None).unwrap().is_empty());
}

#[test]
fn added_rules_can_be_promoted_moved_and_forgotten() {
    let sandbox = create_sandbox_with_rules();
    let memglean = create_builder(&sandbox).build().unwrap();
    add_rule(&memglean, "Indent with tabs");
    add_rule(&memglean, "Squash commits before merging");

    let memories = vec![MemorySelector::from_name("tabs")];
    let result = commit_operation(
        &memglean,
        Operation::Promote { memories, options: InstructionScope::Project.into() },
    );
    let Ok(OperationResult::Promoted(promotions)) = result else { panic!("{result:?}") };
    assert!(promotions[0].is_source_removed && !promotions[0].source.exists());
    assert!(fs::read_to_string(&promotions[0].target).unwrap().contains("- Indent with tabs"));

    let operation =
        Operation::Move { from: "shop".to_owned(), to: sandbox.create_project("blog"), allow_missing: false };
    let result = commit_operation(&memglean, operation);
    let Ok(OperationResult::Moved(Some(moved))) = result else { panic!("{result:?}") };
    assert_eq!((moved.file_count, moved.memory_dir), (1, sandbox.memory_dir("blog")));

    let forget = |name| commit_operation(&memglean, Operation::Forget(vec![MemorySelector::from_name(name)]));
    assert!(matches!(forget("squash"), Ok(OperationResult::Forgotten(paths)) if paths.len() == 1));
    assert!(memglean.load_memory(&sandbox.create_project("blog")).memories.is_empty());
    let error = forget("rebase").unwrap_err();
    assert_eq!((error.kind(), error.hint()), (ErrorKind::NotFound, Some(&Hint::ListMemories)));
}

#[test]
fn audit_emits_typed_warning_and_repair_resolves_finding() {
    let sandbox = create_sandbox_with_rules();
    sandbox.write(sandbox.memory_dir("shop").join("MEMORY.md"), "- [Tabs](gone.md)\n");
    sandbox.write(sandbox.create_project("shop").join("CLAUDE.md"), b"Use tabs \xff\n");
    let (memglean, handler) = create_recording_library(&sandbox, None);
    let history = load_project_history(&memglean, "shop");
    let find_dead_link = || {
        let report = memglean.audit_memory(&history, &AuditOptions::default()).unwrap();
        report.findings().find(|finding| finding.kind == FindingKind::DeadLink).map(MemorySelector::from)
    };

    let selector = find_dead_link().unwrap();
    let is_expected = |(level, message): &(Level, String)| {
        *level == Level::Warning(WarningKind::File) && message.contains("not UTF-8")
    };
    assert!(handler.messages.lock().unwrap().iter().any(is_expected));
    // The finding does not suggest forgetting anything.
    assert!(!memglean.commit_change(&history, &[Operation::Forget(vec![selector])]).unwrap().has_changes);
    let result = commit_operation(&memglean, Operation::Repair);
    assert!(
        matches!(result, Ok(OperationResult::Repaired(counts)) if counts.removed_links == 1),
        "{result:?}"
    );
    assert!(find_dead_link().is_none());
}

#[test]
fn invalid_config_fails_build_with_hint() {
    let sandbox = Sandbox::new();
    sandbox.write("other/config.toml", "exclude = 3");
    let error = create_builder(&sandbox).state_dir(sandbox.home.join("other")).build().unwrap_err();
    assert!(error.to_string().contains("config.toml"), "{error}");
    assert!(error.hint().unwrap().to_string().starts_with("correct the file"));
}

#[test]
fn threads_share_one_instance() {
    let sandbox = create_sandbox_with_rules();
    let memglean = &create_builder(&sandbox).build().unwrap();
    std::thread::scope(|scope| {
        for text in ["Indent with tabs", "Squash commits before merging"] {
            scope.spawn(move || add_rule(memglean, text));
        }
    });
    assert_eq!(memglean.load_memory(&sandbox.create_project("shop")).index_lines.len(), 2);
}

#[cfg(unix)]
#[test]
fn judge_sends_nothing_without_consent() {
    let sandbox = create_sandbox_with_rules();
    let request_path = sandbox.home.join("request.json");
    let command = format!("cat > '{}'; echo '{{\"verdicts\":[]}}'", request_path.display());
    for consent in [None, Some(false), Some(true)] {
        let (memglean, handler) = create_recording_library(&sandbox, consent);
        let judge = memglean.create_judge(memglean::JudgeBackend::Command(command.clone())).unwrap();
        let options = ProposeOptions { judge: Some(&judge), ..ProposeOptions::default() };
        let result = memglean.generate_proposals(&load_project_history(&memglean, "shop"), &options);

        let is_allowed = consent == Some(true);
        assert_eq!(result.err().map(|error| error.kind()), (!is_allowed).then_some(ErrorKind::ConsentDenied));
        assert_eq!(request_path.exists(), is_allowed);
        assert!(matches!(
            handler.requests.lock().unwrap()[..],
            [ConsentRequest::SendText { token_count: 1.., .. }]
        ));
    }
    assert!(fs::read_to_string(request_path).unwrap().contains("pnpm"));
}
