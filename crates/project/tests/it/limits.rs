//! Tests each documented limit on a project, both at the limit and just past it.

use abide_project::parse_duration;

use crate::{assert_refused, load};

#[test]
fn a_file_may_be_1_mib() {
    let text = "x".repeat(1 << 20);
    assert_eq!(load(&[("bot/instructions.md", &text)]).instructions.as_ref(), Some(&text));
    let refusal = "bot/instructions.md: error: cannot read the file: it is larger than the limit";
    assert_refused(&[("bot/instructions.md", &(text + "x"))], &[refusal]);
}

#[test]
fn a_tool_s_name_may_have_64_characters() {
    let path = |length| format!("bot/tools/{}.toml", "n".repeat(length));
    let tool = "description = 'A tool.'\ncommand = 'true'";
    assert_eq!(load(&[(&path(64), tool)]).tools.len(), 1);
    assert_refused(&[(&path(65), tool)], &[&format!("{}: error: a tool's name", path(65))]);
}

#[test]
fn folders_are_searched_four_levels_down() {
    let text = "---\ndescription: Helps.\n---\nHelp.";
    let project = load(&[
        ("bot/subagents/1/2/3/4/near.md", text),
        ("bot/subagents/1/2/3/4/5/far.md", text),
        ("bot/skills/1/2/3/near/SKILL.md", text),
        ("bot/skills/1/2/3/4/far/SKILL.md", text),
    ]);
    let subagents = project.subagents.iter().map(|subagent| &subagent.name);
    let names: Vec<_> = subagents.chain(project.skills.iter().map(|skill| &skill.name)).collect();
    assert_eq!(names, ["near", "near"]);
}

#[test]
fn a_length_of_time_may_be_ten_years() {
    assert!(parse_duration("3660d").is_ok() && parse_duration("3660d 1s").is_err());
}

#[test]
fn a_checkpoint_s_limit_is_from_1_to_60_mib() {
    let setting = |mib| format!("max_checkpoint_mib = {mib}");
    for mib in [1, 60] {
        assert_eq!(load(&[("abide.toml", &setting(mib))]).settings.max_checkpoint_mib, Some(mib));
    }
    for mib in [0, 61] {
        let refusal = "abide.toml:1: error: `max_checkpoint_mib` must be";
        assert_refused(&[("abide.toml", &setting(mib))], &[refusal]);
    }
}
