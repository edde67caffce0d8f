//! The second pass's wording and name, and the checks on them.

use serde_json::{Value, json};

use super::server::MockServer;
use crate::support::Sandbox;

/// The only proposal after the judge answers `quote` with the verdict `fields`.
fn propose_with_verdict(quote: &str, fields: Value) -> Value {
    let server = MockServer::start(move |request| request.respond_with_overrides(|_| fields.clone()));
    let sandbox = Sandbox::new();
    sandbox.create_session("shop", "2026-11-02").append_user(quote);
    let [row] = &server.run_propose(&sandbox, &[]).assert_success().parse_rows()[..] else {
        panic!("{quote}")
    };
    row.clone()
}

#[test]
fn wording_is_kept_and_flagged_only_if_it_omits_the_condition() {
    for (quote, rule, is_flagged) in [
        ("Don't push unless I ask", "Do not push", true),
        ("Don't push unless I ask", "Push only when the user asks", false),
        ("If the schema changed, regenerate the client", "Regenerate the client", true),
        (
            "If the schema changed, regenerate the client",
            "Regenerate the client after a schema change",
            false,
        ),
        ("如果改了 schema，要重新產生 client", "一律重新產生 client", true),
        ("如果改了 schema，要重新產生 client", "改了 schema 就重新產生 client", false),
    ] {
        let row = propose_with_verdict(quote, json!({"rule": rule}));
        assert_eq!([&row["description"], &row["judged_by"]], [rule, "tiny"]);
        assert_eq!(row["needs_wording"] == true, is_flagged, "{quote} -> {rule}");
    }
}

#[test]
fn wording_of_complaint_is_kept() {
    let row = propose_with_verdict("欸你又直接 push main", json!({"rule": "不要直接 push 到 main"}));
    assert_eq!([&row["description"], &row["judged_by"]], ["不要直接 push 到 main", "tiny"]);
}

#[test]
fn name_is_sanitized_and_falls_back_to_generated_name() {
    let get_name = |name: &str| {
        let row =
            propose_with_verdict("發佈時的標籤都要簽章", json!({"rule": "發佈的標籤一律簽章", "name": name}));
        row["name"].as_str().unwrap().to_owned()
    };
    assert_eq!(get_name("sign-release-tags"), "sign-release-tags");
    assert_eq!(get_name("Sign release_tags\n"), "sign-release-tags");
    assert!(!get_name("../../sign/tags").contains(['.', '/']));
    for name in ["", "標籤簽章"] {
        let generated_name = get_name(name);
        assert!(generated_name.starts_with("always-"), "{generated_name}");
    }
}
