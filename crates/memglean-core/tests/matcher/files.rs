//! The `path` and `content` conditions.

use memglean_core::calls::CallInput;
use serde_json::{Value, json};

use crate::{assert_command_matches, build_matcher};

const DATABASE: &[(&str, &str)] = &[("path", "db/migrations/**")];

#[test]
fn shell_writes_match_and_reads_do_not() {
    let matching = [
        "echo a > db/migrations/1.sql",
        "{ a; } 2>> ./db/x/../migrations/1.sql",
        "a &> /src/shop/db/migrations/$name.sql",
        "a | sudo tee -a db/migrations/1.sql",
        "sed -ni.bak s/a/b/ db/migrations/1.sql",
        "sed -i '' -e s/a/b/ db/migrations/1.sql",
        "cp -f a db/migrations/",
        "cp a db/migrations",
        "cp -t db/migrations a b",
        "mv db/migrations/1.sql /tmp",
        "rm -- db/migrations/*",
        "rm -rf db",
    ];
    let non_matching = [
        "cat db/migrations/1.sql > out",
        "tee out < db/migrations/1.sql",
        "sed s/a/b/ db/migrations/1.sql",
        "sed -i -f db/migrations/edit.sed out",
        "cp db/migrations/1.sql out",
        "cp a db",
        "echo 'a > db/migrations/1.sql'",
        "rm $root/db/migrations/1.sql",
        "rm db/migrations/$x/../../a",
        "rm -rf app/db/migrations db/migrations2 /tmp/db ''",
        "ls | xargs cp a db/migrations/1.sql",
    ];
    assert_command_matches(DATABASE, &matching, &non_matching);
    assert_command_matches(&[("path", "**")], &["a >& log"], &["a > /dev/null 2>&1 >&-", "a > /tmp/log"]);
    assert_command_matches(&[("path", "*.sql")], &["rm a.sql"], &["rm db/a.sql", "cp a.sql b.txt"]);
    assert_command_matches(&[("path", "**/*.sql")], &["rm a.sql", "cp a.sql db/"], &["cp a.sql b.txt"]);
}

#[test]
fn directory_changes_apply_within_their_scope() {
    let matching = [
        "cd db && rm migrations/a",
        "cd /tmp; cd /src/shop/db || exit; { cd migrations; }; rm a",
        "(cd app); cd app | cat; sh -c 'cd app'; rm db/migrations/a",
        "cd $dir; rm /src/shop/db/migrations/a",
    ];
    let non_matching = [
        "cd app && rm db/migrations/a",
        "(cd db); rm migrations/a",
        "cd $dir; rm db/migrations/a",
        "cd; rm db/migrations/a",
        "if a; then cd db; else rm migrations/a; fi",
        "env -C app rm db/migrations/a",
    ];
    assert_command_matches(DATABASE, &matching, &non_matching);
}

#[test]
fn path_is_relative_to_its_checkout_on_every_platform() {
    for (pattern, cwd, root, path, expected) in [
        ("db/*", "/shop/app", "/shop", "/shop/db/a", true),
        ("db/*", "/shop/app", "/shop", "db/a", false),
        ("db/*", "/shop", "/shop", "/shop2/db/a", false),
        ("db/*", "/shop", "/shop", "/shop/DB/a", false),
        ("db/*", "/shop", "/shop", "/shop/.claude/worktrees/x/db/a", true),
        ("db/*", "/shop/.worktrees/x/db", "/shop", "a", true),
        ("db/*", "/shop-topic", "/shop", "/shop-topic/db/a", true),
        ("db/*", "/private/tmp/shop", "/tmp/shop", "/tmp/shop/db/a", true),
        ("db/*", "", "", "db/a", true),
        (r"Db\*.sql", r"C:\Shop", r"C:\Shop", r"c:\shop\DB\a.SQL", true),
        ("db/*", r"C:\Shop\app", "c:/shop", "/c/Shop/db/a", true),
        ("db/*", r"C:\Shop", r"C:\Shop", r"D:\Shop\db\a", false),
        ("db/*", r"\\host\share", r"\\host\share", r"\\host\share\db\a", true),
        ("./db/", "/shop", "/shop", "db/x/a", true),
        ("db", "/shop", "/shop", "db/a", true),
        ("app/[id]/page.tsx", "/shop", "/shop", "app/[id]/page.tsx", true),
        ("café/*", "/shop", "/shop", "cafe\u{301}/a", true),
        ("/etc/*", "/shop", "/shop", "../etc/hosts", true),
        ("~/.ssh/*", "/shop", "/shop", "/home/mei/.ssh/config", true),
        ("/home/mei/*", "/shop", "/shop", "~/a", true),
    ] {
        let call = CallInput::from_file_change(path, Vec::new()).with_home_directory(Some("/home/mei"));
        let actual =
            build_matcher(&[("path", pattern)]).is_match(&call.with_cwd(Some(cwd)).with_root(Some(root)));
        assert_eq!(actual, expected, "{pattern} against {path} in {cwd}");
    }
}

fn is_tool_match(condition: (&str, &str), tool_name: &str, input: &Value) -> bool {
    build_matcher(&[condition]).is_match(&CallInput::from_tool_input(tool_name, input))
}

#[test]
fn file_tools_match_but_read_does_not() {
    let input = json!({"file_path": "a", "notebook_path": "a"});
    for tool_name in ["Write", "Edit", "MultiEdit", "NotebookEdit", "Read"] {
        assert_eq!(is_tool_match(("path", "a"), tool_name, &input), tool_name != "Read", "{tool_name}");
        assert!(!is_tool_match(("path", "a"), tool_name, &json!([1])), "{tool_name}");
    }
}

#[test]
fn content_matches_only_added_text() {
    let edit = |old: &str, new: &str| json!({"file_path": "a", "old_string": old, "new_string": new});
    let edits = |edits: [Value; 2]| json!({"file_path": "a", "edits": edits});
    for (tool_name, input, expected) in [
        ("Write", json!({"file_path": "a", "content": "dbg!(a)"}), true),
        ("Edit", edit("a", "dbg!(a)"), true),
        ("Edit", edit("dbg!(a)", "dbg!(a); dbg!(b)"), true),
        ("Edit", edit("dbg!(a)", "b; dbg!(c)"), false),
        ("Edit", edit("dbg!(a)", "a"), false),
        ("MultiEdit", edits([edit("a", "b"), edit("c", "dbg!(c)")]), true),
        ("MultiEdit", edits([edit("dbg!(a)", ""), edit("c", "c dbg!(a)")]), false),
        ("NotebookEdit", json!({"notebook_path": "a", "new_source": "dbg!(a)"}), true),
        (
            "NotebookEdit",
            json!({"notebook_path": "a", "new_source": "dbg!(a)", "edit_mode": "delete"}),
            false,
        ),
        ("Bash", json!({"command": "echo 'dbg!(a)' > a"}), false),
    ] {
        assert_eq!(is_tool_match(("content", r"\bdbg!\("), tool_name, &input), expected, "{input}");
    }
}

#[test]
fn literal_prefilter_keeps_every_regex_match() {
    let input = json!({"file_path": "a", "content": "first\r\ncolor.x\r\n"});
    for pattern in
        ["^color.x$", "colou?r", "colou{0,1}r", "z|color", "(?i)COLOR", r"color\.\.*x", r"\x63ol", "z+?c|f"]
    {
        assert!(is_tool_match(("content", pattern), "Write", &input), "{pattern}");
    }
    assert!(!is_tool_match(("content", "z*"), "Write", &input));
}
