//! Tests that the file tools cannot leave the workspace or write to protected paths.

use abide_tools::BuiltinTools;
use serde_json::json;

use crate::support::{Folder, Tools, builtin};

#[tokio::test]
async fn no_file_tool_leaves_the_workspace() {
    let (folder, tools) = builtin().await;
    folder.put("../outside/f", "private");
    folder.put("../workspace-too/f", "private");
    folder.link("dir", "../outside");
    folder.link("file", folder.path("../outside/f"));
    folder.link("dangling", "../outside/new");
    let absolute = folder.root.with_file_name("workspace-too").join("f");
    let paths = ["..", "../outside/f", "dir/f", "file", "dangling", "new/../../outside/f"];
    for path in paths.into_iter().chain(absolute.to_str()) {
        for (tool, input) in [
            ("read", json!({"path": path})),
            ("ls", json!({"path": path})),
            ("glob", json!({"path": path, "pattern": "*"})),
            ("grep", json!({"path": path, "pattern": "."})),
            ("write", json!({"path": path, "content": ""})),
            ("edit", json!({"path": path, "old_string": "private", "new_string": ""})),
        ] {
            tools.fails(tool, input, "outside the workspace").await;
        }
    }
    assert_eq!(tools.ok("grep", json!({"pattern": "private"})).await, "[no matches]");
    assert_eq!(tools.ok("glob", json!({"pattern": "f"})).await, "[no matching files]");
    assert_eq!(folder.get("../outside/f"), b"private");
}

#[tokio::test]
async fn a_workspace_can_be_reached_through_a_link() {
    let folder = Folder::new();
    folder.link("../alias", &folder.root);
    let alias = folder.root.with_file_name("alias");
    let tools = Tools::open(&BuiltinTools::new(), &alias).await;
    tools.ok("write", json!({"path": alias.join("f"), "content": "x"})).await;
    assert_eq!(tools.ok("read", json!({"path": folder.path("f")})).await, "1\tx\n");
}

#[tokio::test]
async fn protected_paths_cannot_be_written_by_any_spelling() {
    let folder = Folder::new();
    for file in [".git/config", "data/state.db", "settings/rules.json", "logs/a"] {
        folder.put(file, "kept");
    }
    folder.link("alias", ".git");
    folder.link("bot", "renamed");
    folder.put(".cursor/other", "");
    folder.link(".cursor/permissions.json", "../settings/rules.json");
    let protected = ["data/state.db", "logs", "abide.toml"].map(|path| folder.path(path));
    let toolset = protected.into_iter().fold(BuiltinTools::new(), BuiltinTools::protect);
    let tools = Tools::open(&toolset, &folder.root).await;

    for path in [
        ".git/config",
        ".GIT/hooks/pre-commit",
        "data/../.git/config",
        "alias/config",
        "vendor/.git",
        ".abide/state.db",
        "bot/permissions.json",
        "renamed/permissions.json",
        "sub/Bot/Permissions.JSON",
        ".cursor/permissions.json",
        "settings/rules.json",
        "data/state.db",
        "data/STATE.db-wal",
        "data/state.db.locks/1",
        "logs/new",
        "abide.toml",
    ] {
        tools.fails("write", json!({"path": path, "content": ""}), "protected").await;
        let edit = json!({"path": path, "old_string": "kept", "new_string": ""});
        tools.fails("edit", edit, "protected").await;
    }
    assert_eq!(tools.ok("read", json!({"path": ".git/config"})).await, "1\tkept\n");
    for path in [".gitignore", ".github/ci.yml", "logs.rs", "data/state.dbx", "permissions.json"] {
        tools.ok("write", json!({"path": path, "content": ""})).await;
    }
}
