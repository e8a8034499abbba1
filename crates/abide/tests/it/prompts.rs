//! Prompts, keys and settings, and the errors for invalid ones.

use crate::support::*;

on_every_store!(a_key_starts_resumes_or_prints_and_runs_again_only_with_retry);

fn echo(request: &Request) -> Action {
    say(request.user_texts.join(" + "))
}

fn a_key_starts_resumes_or_prints_and_runs_again_only_with_retry(store: Store) {
    let sandbox = Sandbox::new(store, |request| match request.number {
        1 => Action::blocked("never this"),
        2 => call("ls", json!({})),
        _ => say("done"),
    });
    let run = || sandbox.abide(["run", "Work", "--key", "job 1"]);

    assert_contains(&run().exits(1).stderr, "--retry");
    assert_contains(&run().exits(1).stderr, "never this");
    run().args(["--retry", "--max-steps", "1"]).exits(75);
    for flags in [&[][..], &[], &["--retry"]] {
        assert_eq!(run().args(flags).succeeds().stdout, "done\n");
    }

    sandbox.abide(["run", "Other work", "--key", "job 1"]).is_refused("another prompt");
    assert_eq!((sandbox.requests().len(), sandbox.agents().len()), (3, 1));
}

#[test]
fn a_keyed_agents_id_depends_on_the_projects_name_and_on_no_path() {
    let id_in = |settings: &str| {
        let sandbox = Sandbox::new(Store::Default, echo);
        sandbox.write("abide.toml", settings);
        sandbox.abide(["run", "Work", "--key", "k"]).succeeds();
        sandbox.root_id()
    };

    assert_eq!(id_in(""), id_in("name = 'default'"));
    assert_ne!(id_in(""), id_in("name = 'other'"));
}

#[test]
fn an_empty_list_points_to_other_projects_agents() {
    let sandbox = Sandbox::new(Store::Sqlite, echo);
    sandbox.write("other/abide.toml", "name = 'other'");
    sandbox.abide(["run", "Work", "--dir", "other"]).succeeds();

    assert_contains(&sandbox.abide(["ls"]).succeeds().stderr, "--all");
}

#[test]
fn a_follow_up_continues_the_conversation_and_its_key_is_scoped_to_its_tree() {
    let sandbox = Sandbox::new(Store::Sqlite, echo);

    for first in ["one", "two"] {
        let id = text(&sandbox.abide(["run", first, "--json"]).succeeds().result(), "agentId");
        for _ in 0..2 {
            let more = sandbox.abide(["run", "more", "--agent", &id[..10], "--key", "k"]);
            assert_eq!(more.succeeds().stdout, format!("{first} + more\n"));
        }
    }

    assert_eq!(sandbox.requests().len(), 4);
}

#[test]
fn a_prompt_on_stdin_is_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new(Store::Sqlite, echo);

    for (args, input) in [(&["run", "-"][..], "a\nb\n"), (&["run"], "\u{feff}a\r\nb\r\n")] {
        let run = sandbox.abide(args).args(["--key", "k"]).stdin(input);
        assert_eq!(run.succeeds().stdout, "a\nb\n");
    }

    assert_eq!(sandbox.requests().len(), 1);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let mut sandbox = Sandbox::new(Store::Default, |request| say(&request.model));
    sandbox.unset("ABIDE_MODEL").write("abide.toml", "model = 'openai/file'\nstore = 'jsonl:file'");
    let run = || sandbox.abide(["run", "Who?"]);
    let with_variables =
        || run().env("ABIDE_MODEL", "openai/variable").env("ABIDE_STORE", "jsonl:variable");

    for (winner, command) in [
        ("flag", with_variables().args(["--model", "openai/flag", "--store", "jsonl:flag"])),
        ("variable", with_variables()),
        ("file", run().env("ABIDE_MODEL", "").env("ABIDE_STORE", "").env("ABIDE_LEASE", "")),
    ] {
        assert!(!sandbox.project.join(winner).exists());
        assert_eq!(command.succeeds().stdout, format!("{winner}\n"));
        assert!(sandbox.project.join(winner).exists());
    }
}

#[test]
fn settings_come_from_the_project_and_tools_work_in_the_workspace() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => call("write", json!({"path": "out.txt", "content": request.system})),
        _ => say("done"),
    });
    sandbox.write("ours/bot/instructions.md", "Trusted.");
    sandbox.write("theirs/bot/instructions.md", "Untrusted.");
    sandbox.write("theirs/abide.toml", "not even TOML");

    sandbox.abide(["run", "Write", "--dir", "ours", "--workspace", "theirs"]).succeeds();

    assert_eq!(sandbox.read("theirs/out.txt").trim(), "Trusted.");
}

#[test]
fn an_id_prefix_must_be_unique() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 if request.prompt() == "root" => delegate(["child"; 16]),
        _ => say("done"),
    });
    sandbox.abide(["run", "root"]).succeeds();
    let tree = sandbox.abide(["show", &sandbox.root_id(), "--json"]).succeeds().json();
    let mut ids: Vec<_> = tree.iter().map(|agent| text(agent, "agentId")).collect();
    ids.sort();
    // Seventeen ids cannot all begin with different hex digits.
    let twins = ids.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap();
    let prefix = &twins[0][..1];

    // More than two ids may share the prefix. The error then names any two of them.
    let refusal = sandbox.abide(["rm", prefix]).is_refused("give more of the id").stderr;
    let named = ids.iter().filter(|id| id.starts_with(prefix) && refusal.contains(id.as_str()));
    assert_eq!(named.count(), 2, "{refusal}");
    sandbox.abide(["rm", ""]).exits(2);
    assert_eq!(sandbox.agents().len(), 1);
}

#[test]
fn a_usage_error_prints_one_line_of_advice_and_nothing_runs() {
    let sandbox = Sandbox::new(Store::Sqlite, echo);
    sandbox.write("notes.txt", "These are my notes, and they are not a database.");
    sandbox.write("typo/abide.toml", "modle = 'openai/x'");
    sandbox.abide(["store", "migrate"]).succeeds();

    for (args, advice) in [
        (&["run", "Hi", "--model", "gpt"][..], "openai/"),
        (&["run", "Hi", "--model", "script/none.toml"], "none.toml"),
        (&["run", "Hi", "--store", "sqlite:notes.txt"], "notes.txt"),
        (&["run", "Hi", "--store", "jsonl:notes.txt"], "notes.txt"),
        (&["run", "Hi", "--store", "state.db"], "sqlite:PATH"),
        (&["run", "Hi", "--workspace", "nowhere"], "nowhere"),
        (&["run", "Hi", "--dir", "nowhere"], "nowhere"),
        (&["run", "Hi", "--dir", "typo"], "abide.toml:1: error: unknown key `modle`"),
        (&["run", "Hi", "--agent", "abc"], "abide ls"),
        (&["run", "Hi", "--key", ""], "key is empty"),
        (&["run", " "], "prompt is empty"),
        (&["resume", "abc"], "abide ls"),
        (&["approve", "abc"], "approval"),
        (&["show", "abc", "--store", "sqlite:mistyped.db"], "--store"),
    ] {
        sandbox.abide(args).is_refused(advice);
    }
    sandbox.abide(["run", "Hi"]).env("ABIDE_MODEL", "").is_refused("--model");

    assert!(sandbox.requests().is_empty() && sandbox.agents().is_empty());
    assert_eq!(files_under(&sandbox.project).len(), 2);
    assert!(sandbox.read("notes.txt").ends_with("not a database."));
}
