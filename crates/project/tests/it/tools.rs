use abide_project::Command;
use abide_runner::{Effect, ToolSpec};
use serde_json::json;

use crate::{assert_refused, load};

pub(crate) const SAMPLE: &str = r#"description = """
Posts a comment.
Höflich."""
command = ["python3", "post.py"]
effect = "idempotent"
needs_approval = true
timeout = "30s"
secrets = ["TOKEN"]

[input]
required = ["command"]

[input.properties.command]
type = "number"
maximum = 1.5
"#;

#[test]
fn a_file_gives_a_tool_its_spec_and_command() {
    let tool = load(&[("bot/tools/post.toml", SAMPLE), ("bot/tools/post.py", "")]).tools.remove(0);
    let properties = json!({ "command": { "type": "number", "maximum": 1.5 } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["command"] });
    let spec = ToolSpec::new("post", "Posts a comment.\nHöflich.", schema);
    assert_eq!(tool.spec, spec.with_effect(Effect::Idempotent).with_approval(true));
    assert_eq!(tool.command, Command::Argv(vec!["python3".into(), "post.py".into()]));
    assert_eq!((tool.timeout.unwrap().as_secs(), tool.secrets), (30, vec!["TOKEN".into()]));
}

#[test]
fn by_default_a_tool_writes_and_takes_no_arguments() {
    let tool =
        load(&[("bot/tools/a.toml", "description = 'A'\ncommand = 'a | b'")]).tools.remove(0);
    assert_eq!(tool.spec, ToolSpec::new("a", "A", json!({ "type": "object", "properties": {} })));
    assert_eq!(tool.command, Command::Shell("a | b".into()));
}

#[test]
fn a_setting_inside_the_input_schema_is_an_error() {
    assert_refused(
        &[(
            "bot/tools/a.toml",
            &format!("{SAMPLE}needs_approval = true\n[input.pr]\ntype = 'string'"),
        )],
        &[
            "bot/tools/a.toml:16: error: `needs_approval` is in the wrong place; \
             move it above [input]",
            "bot/tools/a.toml:17: error: `pr` is not a schema keyword",
        ],
    );
}

#[test]
fn a_tool_needs_a_usable_name_a_description_and_a_command() {
    assert_refused(
        &[
            ("bot/tools/a b.toml", SAMPLE),
            ("bot/tools/c.toml", "comand = 'c'"),
            ("bot/tools/shell.toml", SAMPLE),
        ],
        &[
            "bot/tools/a b.toml: error: a tool's name must be at most 64",
            "bot/tools/c.toml:1: error: `description` is missing",
            "bot/tools/c.toml:1: error: unknown key `comand`; did you mean `command`?",
            "bot/tools/shell.toml: error: there is already a tool called `shell`",
        ],
    );
}
