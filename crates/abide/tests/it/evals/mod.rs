//! `abide eval`.

mod checks;
mod effects;
mod example;
mod recording;
mod resuming;

use crate::support::*;

/// Returns a sandbox for scripted cases. The test fails if its provider is called.
fn scripted() -> Sandbox {
    Sandbox::new(Store::Sqlite, |_| panic!("a scripted case asked a provider"))
}

/// Returns the `--json` lines that report cases, sorted by id.
fn cases(output: &Output) -> Vec<Value> {
    let mut cases: Vec<_> = of_type(&output.json(), "case").into_iter().cloned().collect();
    cases.sort_by_key(|case| text(case, "id"));
    cases
}

/// Returns whether each of a case's checks passed.
fn passes(case: &Value) -> Vec<bool> {
    case["checks"].as_array().unwrap().iter().map(|check| check["passed"] == true).collect()
}

const GREETS: &str = "message = 'Hi'
    check = [{ reply = 'Hello' }]
    conversation = [{ reply = [{ text = 'Hello' }] }]";

#[test]
fn cases_are_selected_by_id_folder_file_and_tag_and_no_match_is_a_usage_error() {
    let sandbox = scripted();
    sandbox.abide(["eval"]).is_refused("there are no cases");
    sandbox.write("evals/bugs/a.eval.toml", format!("tags = ['quick']\n{GREETS}"));
    sandbox.write("evals/bugs/b.eval.toml", GREETS);
    sandbox.write("evals/bugs-c.eval.toml", GREETS);
    let listed = |args: &[&str]| {
        let rows = sandbox.abide(["eval", "--list", "--json"]).args(args).succeeds().json();
        rows.iter().map(|row| text(row, "id")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(listed(&["bugs"]), "bugs/a bugs/b");
    assert_eq!(listed(&["./evals/bugs-c.eval.toml", "bugs/b"]), "bugs/b bugs-c");
    assert_eq!(listed(&["--tag", "Quick"]), "bugs/a");
    sandbox.abide(["eval", "bugs", "bug"]).is_refused("no case matches \"bug\"");
    sandbox.abide(["eval", "--tag", "slow"]).is_refused("no case matches");

    let result = sandbox.abide(["eval", "--json"]).succeeds().result();
    assert_eq!((&result["status"], &result["passed"]), (&json!("passed"), &json!(3)));
}

#[test]
fn a_missing_model_or_an_invalid_case_runs_nothing_and_stops_no_other_command() {
    let mut sandbox = Sandbox::new(Store::Sqlite, |_| say("Hello"));
    sandbox.write("evals/a.eval.toml", GREETS);
    sandbox.write("evals/b.eval.toml", "message = 'Hi'");
    sandbox.abide(["eval"]).exits(2);
    sandbox.abide(["run", "Hi"]).succeeds();

    sandbox.write("evals/b.eval.toml", "message = 'Hi'\ncheck.succeeded = true");
    sandbox.unset("ABIDE_MODEL");
    sandbox.abide(["eval"]).is_refused("evals/b.eval.toml: no model is set");
    assert_eq!(sandbox.abide(["ls", "--all", "--json"]).succeeds().json().len(), 1);
}

#[test]
fn junit_is_valid_xml_and_the_terminal_is_safe_whatever_a_model_says() {
    let sandbox =
        Sandbox::new(Store::Sqlite, |_| say("<a>&]]>\"\0\x1b[2J\u{ffff}\u{fffe}\npass  b"));
    sandbox.write("evals/a&b.eval.toml", "message = 'Hi'\ncheck.reply = 'Hello'");
    sandbox.write("evals/ok.eval.toml", GREETS);
    let output = sandbox.abide(["eval", "--junit", "out/junit.xml"]).exits(1);
    assert!(!output.stdout.contains(['\x1b', '\0']) && !output.stdout.contains("\npass  b"));
    let read = "import xml.etree.ElementTree as E; r = E.parse('out/junit.xml').getroot(); \
        print(r.get('tests'), r.get('failures'), r.find('.//testcase').get('name'), \
        r.find('.//failure').text)";
    let parsed = sandbox.program("python3", ["-c", read]).succeeds().stdout;
    assert!(parsed.starts_with("2 1 a&b") && parsed.contains("<a>&]]>\""), "{parsed}");
}
