//! Tests each documented size and count limit of the tools, at the limit and one past it.

use abide_tools::{Skill, Skills};
use serde_json::json;

use crate::support::{Folder, Tools, builtin};

#[tokio::test]
async fn a_full_page_reports_the_next_offset() {
    for (tool, input, count) in [
        ("read", json!({"path": "lines"}), 2_000),
        ("grep", json!({"pattern": "x", "path": "lines"}), 200),
        ("ls", json!({"path": "files"}), 1_000),
        ("glob", json!({"pattern": "files/*"}), 500),
    ] {
        let (folder, tools) = builtin().await;
        (0..count).for_each(|n| folder.put(&format!("files/{n}"), ""));
        folder.put("lines", "x\n".repeat(count));
        let page = tools.ok(tool, input.clone()).await;
        assert!(page.lines().count() == count && !page.contains("offset"), "{tool}");

        folder.put("files/last", "");
        folder.put("lines", "x\n".repeat(count + 1));
        let page = tools.ok(tool, input).await;
        assert!(page.ends_with(&format!("offset={}]", count + 1)), "{tool}");
    }
}

#[tokio::test]
async fn a_page_is_limited_to_48_kib() {
    let (folder, tools) = builtin().await;
    // Each line takes 3 KiB, including its number, tab and line break.
    let line = |number: usize| "x".repeat((3 << 10) - number.to_string().len() - 2);
    let text = (1..=16).map(line).collect::<Vec<_>>().join("\n");
    folder.put("f", &text);
    assert_eq!(tools.ok("read", json!({"path": "f"})).await.len(), 48 << 10);
    folder.put("f", text + "x");
    assert!(tools.ok("read", json!({"path": "f"})).await.ends_with("offset=16]"));
}

#[tokio::test]
async fn a_line_is_shown_whole_up_to_its_limit() {
    let (folder, tools) = builtin().await;
    for (tool, input, limit_bytes) in
        [("read", json!({"path": "f"}), 4_000), ("grep", json!({"pattern": "x"}), 500)]
    {
        let line = "x".repeat(limit_bytes);
        folder.put("f", &line);
        assert!(tools.ok(tool, input.clone()).await.ends_with(&format!("{line}\n")));
        folder.put("f", format!("{line}x"));
        assert!(tools.ok(tool, input).await.ends_with(&format!("{line}[1 bytes cut]\n")));
    }
}

#[tokio::test]
async fn grep_shows_up_to_20_lines_of_context() {
    let (folder, tools) = builtin().await;
    folder.put("f", format!("hit\n{}", "x\n".repeat(30)));
    for (asked, shown) in [(19, 19), (20, 20), (21, 20)] {
        let page = tools.ok("grep", json!({"pattern": "hit", "context": asked})).await;
        assert_eq!(page.lines().count(), 1 + shown);
    }
}

#[tokio::test]
async fn a_file_is_read_up_to_32_mib() {
    let (folder, tools) = builtin().await;
    let text = format!("first\n{}", "x".repeat((32 << 20) - 6));
    folder.put("f", &text);
    assert!(tools.ok("read", json!({"path": "f", "limit": 1})).await.starts_with("1\tfirst\n"));
    folder.put("f", text + "x");
    tools.fails("read", json!({"path": "f"}), "32 MiB").await;
}

#[tokio::test]
async fn a_command_may_print_8_mib_and_be_given_an_hour() {
    let (_folder, tools) = builtin().await;
    let print = |size_bytes: usize, timeout_seconds: u64| {
        let command = format!("yes | head -c {size_bytes}");
        json!({"command": command, "timeout_seconds": timeout_seconds})
    };
    assert_eq!(tools.ok("shell", print(8 << 20, 3_600)).await.len(), 8 << 20);
    assert!(tools.ok("shell", print((8 << 20) + 1, 3_600)).await.contains("bytes left out"));
    tools.fails("shell", print(1, 3_601), "1 to 3600").await;
}

#[tokio::test]
async fn a_skill_lists_up_to_100_files() {
    let folder = Folder::new();
    let mut skill = Skill::new("s", "A skill.", "Steps.");
    skill.folder = Some(folder.root.clone());
    let tools = Tools::open(&Skills::new([skill]), &folder.root).await;
    let listed = async || {
        let output = tools.ok("skill", json!({"name": "s"})).await;
        (output.matches(".txt").count(), output.ends_with("and more]"))
    };
    (0..100).for_each(|n| folder.put(&format!("{n}.txt"), ""));
    assert_eq!(listed().await, (100, false));
    folder.put("100.txt", "");
    assert_eq!(listed().await, (100, true));
}
