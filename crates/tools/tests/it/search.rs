//! Tests of `ls`, `glob` and `grep`.

use serde_json::json;

use crate::support::{Folder, Tools, builtin};

async fn project() -> (Folder, Tools) {
    let (folder, tools) = builtin().await;
    folder.put(".gitignore", "target/\r\n*.log\r\n");
    for file in ["src/b.rs", "src/a/z.rs", "main.rs", "target/t.rs", "src/x.log", ".git/g.rs"] {
        folder.put(file, "needle\n");
    }
    (folder, tools)
}

#[tokio::test]
async fn ls_shows_one_folder_in_order() {
    let (folder, tools) = project().await;
    folder.link("src/link", "a");
    let listing = tools.ok("ls", json!({"path": "src"})).await;
    assert_eq!(listing, "a/\nb.rs (7 bytes)\nlink@\nx.log (7 bytes)\n");
    assert_eq!(tools.ok("ls", json!({"offset": 5})).await, "target/\n");
}

#[tokio::test]
async fn glob_follows_gitignore_in_a_repository_or_not() {
    let (folder, tools) = project().await;
    for _ in ["with .git", "without"] {
        for (input, expected) in [
            (json!({"pattern": "*.rs"}), "main.rs\nsrc/a/z.rs\nsrc/b.rs\n"),
            (json!({"pattern": "./src/*.{rs,log}"}), "src/b.rs\n"),
            (json!({"pattern": "a/*", "path": "src"}), "src/a/z.rs\n"),
            (json!({"pattern": "*.log", "path": "src"}), "[no matching files]"),
            (json!({"pattern": "[tg].rs", "include_ignored": true}), "target/t.rs\n"),
            (json!({"pattern": ".git*"}), ".gitignore\n"),
        ] {
            assert_eq!(tools.ok("glob", input).await, expected);
        }
        let _ = std::fs::remove_dir_all(folder.path(".git"));
    }
    tools.fails("glob", json!({"pattern": "[a"}), "invalid glob").await;
}

#[tokio::test]
async fn grep_pages_through_matches_in_order() {
    let (_folder, tools) = project().await;
    assert_eq!(
        tools.ok("grep", json!({"pattern": "NEEDLE", "ignore_case": true, "limit": 2})).await,
        "main.rs:1:needle\nsrc/a/z.rs:1:needle\n\
         [matches 1-2 shown; for more, call again with offset=3]"
    );
    let rest = json!({"pattern": "needle", "offset": 3});
    assert_eq!(tools.ok("grep", rest).await, "src/b.rs:1:needle\n");
    let names = json!({"pattern": "needle", "glob": "z.*", "files_only": true});
    assert_eq!(tools.ok("grep", names).await, "src/a/z.rs\n");
    tools.fails("grep", json!({"pattern": "f("}), "invalid pattern: unclosed group;").await;
    tools.fails("grep", json!({"pattern": "x", "path": "missing"}), "no such file").await;
}

#[tokio::test]
async fn grep_shows_context_once_and_finds_a_match_far_along_a_line() {
    let (folder, tools) = builtin().await;
    folder.put("f", "a\r\nhit\r\nb\r\nhit\r\nhit\r\nc\r\nd\r\n");
    assert_eq!(
        tools.ok("grep", json!({"pattern": "^hit$", "path": "f", "context": 1})).await,
        "f-1-a\nf:2:hit\nf-3-b\nf:4:hit\nf:5:hit\nf-6-c\n"
    );
    folder.put("f", format!("{0}hit{0}", "🦀".repeat(9999)));
    let found = tools.ok("grep", json!({"pattern": "hit"})).await;
    assert!(found.len() < 600 && found.contains("🦀hit🦀"), "{found}");
}
