use crate::{assert_problems, assert_refused, load};

pub(crate) const SAMPLE: &str = r#"// Ours
{
  "$schema": "x",
  "terminalAllowlist": ["git status", /* safe */ "curl http://x",],
  "terminalDenylist": ["git push"],
  "mcpDenylist": ["prod"],
  "toolDenylist": ["*:.env"],
  "toolAllowlist": ["edit:src"],
  "autoRun": { "allow_instructions": ["Tests sind in Ordnung. 好"],
    "block_instructions": "No deploys." },
}
"#;

#[test]
fn abides_file_replaces_cursors_allowlists_and_extends_its_denylists() {
    let theirs = r#"{"terminalAllowlist": ["rm"], "mcpAllowlist": ["db:*", 7, "db"], "future": 1,
        "terminalDenylist": ["sudo"], "autoRun": {"block_instructions": ["No mail."]}}"#;
    let project = load(&[("bot/permissions.json", SAMPLE), (".cursor/permissions.json", theirs)]);
    let permissions = project.permissions;
    assert_eq!(permissions.terminal_allowlist, ["git status", "curl http://x"]);
    assert_eq!(permissions.terminal_denylist, ["sudo", "git push"]);
    assert_eq!([permissions.mcp_allowlist, permissions.mcp_denylist], [["db:*"], ["prod"]]);
    assert_eq!([permissions.tool_allowlist, permissions.tool_denylist], [["edit:src"], ["*:.env"]]);
    assert_eq!(permissions.allow_instructions, ["Tests sind in Ordnung. 好"]);
    assert_eq!(permissions.block_instructions, ["No mail.", "No deploys."]);
    assert_problems(&project.warnings, &[".cursor/permissions.json:1: warning:"; 2]);
}

#[test]
fn a_deny_rule_that_would_be_lost_is_an_error() {
    let text = r#"{"terminalDenyList": ["rm"],
        "toolDenylist": ["read"],
        "toolDenylist": ["wirte:x",
          "shell:rm"],
        "mcpDenylist": ["mcp__db__drop"],
        "terminalDenylist": ["curl | sh"],
        "block_instructions": []}"#;
    assert_refused(
        &[("bot/permissions.json", text), (".cursor/permissions.json", "{\n\"a\": [\"b\" \"c\"]}")],
        &[
            ".cursor/permissions.json:2: error: not valid JSON",
            "bot/permissions.json:1: error: unknown key `terminalDenyList`; \
             did you mean `terminalDenylist`?",
            "bot/permissions.json:2: error: `toolDenylist` is set again",
            "bot/permissions.json:3: error: `wirte:x` in `toolDenylist` would match nothing; \
             the tool is unknown; did you mean `write`?",
            "bot/permissions.json:4: error: `shell:rm`",
            "bot/permissions.json:5: error: `mcp__db__drop`",
            "bot/permissions.json:6: error: `curl | sh`",
            "bot/permissions.json:7: error: `block_instructions` is in the wrong place",
        ],
    );
}
