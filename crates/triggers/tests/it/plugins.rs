//! Tests of plugins written with Curupira's SDK, and of plugins that violate its protocol.

use abide_store_api::Timestamp;
use abide_triggers::{Automations, Mode, Round, list_plugins};
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use crate::support::{TestProject, jobs_plugin, prompts};

fn automation(id: &str, more: &str) -> String {
    format!("[automations.{id}]\ntrigger_type = 'py/next-job'\nqueue = 'queue'\n{more}\n")
}

fn fill_queue(project: &TestProject, count: u32) {
    project
        .write("queue", &(1..=count).map(|n| format!("[{n}, \"job\", []]\n")).collect::<String>());
}

async fn poll(automations: &Automations) -> Vec<Round> {
    automations.poll(Timestamp::now(), Mode::Queue).await
}

#[tokio::test]
async fn an_item_has_curupiras_id_and_runs_once_even_if_the_prompt_changes() {
    let project = TestProject::new();
    project.write("queue", r#"[7, "café ${n}", ["a"]]"#);
    let load = |prompt: &str| {
        let more = format!("repository = 'api'\nprompt = '{prompt}'\nwindow = {{ days = 2 }}");
        let repository = "[repositories.api]\nremote = 'git@example.com:acme/api.git'\n";
        project.load(&[&jobs_plugin("py"), repository, &automation("fix", &more)].concat())
    };
    let automations = load("${repository} $automation ${n} ${title} {{ (tags | fromjson)[0] }}");
    let preview = prompts(automations.poll(Timestamp::now(), Mode::Preview).await);
    assert_eq!(preview, ["acme/api fix 7 café ${n} a"]);

    let rounds = poll(&automations).await;
    let id = "634346b05db97b3442428cc0efaed548e99b2e31e9310b271aea52e29cb65d16";
    assert_eq!(rounds[0].found[0].event.key, format!("fix:acme/api:py/next-job:{id}"));
    assert_eq!(prompts(rounds), preview);
    assert!(prompts(poll(&load("{{ no_longer_a_field }}")).await).is_empty());
}

#[tokio::test]
async fn a_failing_plugin_is_reported_keeps_its_items_and_does_not_stop_others() {
    let project = TestProject::new();
    fill_queue(&project, 1);
    let faults = [
        ("crash", "ended before it answered trigger/poll (exit status 7); its stderr ends: …"),
        ("print", r#"printed "looking for jobs" to stdout"#),
        ("raise", "the token [redacted:JOBS_TOKEN] was refused (code -32002)"),
    ];
    let tables =
        faults.map(|(fault, _)| automation(fault, &format!("fault = '{fault}'\nprompt = 'p'")));
    let settings = jobs_plugin("py") + &tables.concat() + &automation("sound", "prompt = 'p'");
    let mut rounds = poll(&project.load(&settings)).await;
    assert_eq!(prompts(rounds.split_off(3)), ["p"]);
    for (round, (_, cause)) in rounds.iter().zip(faults) {
        let error = round.errors[0].to_string();
        assert!(error.contains(cause) && error.len() < 600 && round.found.len() == 1, "{error}");
    }
    assert!(rounds[0].errors[0].to_string().ends_with("out of luck"));
}

/// Returns the settings for a shell plugin that prints `bodies` as frames and then runs `then`.
fn canned(bodies: &[String], then: &str) -> String {
    let frames: String = bodies.iter().map(|body| format!("{:08x}{body}", body.len())).collect();
    let args = json!(["sh", "-c", format!("printf %s \"$0\"; {then}"), frames]);
    format!("[plugins.py]\ntype = 'command'\nargs = {args}\n")
}

fn result(id: u64, result: serde_json::Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()
}

#[tokio::test]
async fn a_malformed_response_is_an_error_and_not_an_empty_result() {
    let pair = |key| json!({"key": key, "value": "v"});
    for (answer, then, cause) in [
        (Some(result(3, json!({}))), "", "missing field `values`"),
        (Some(result(3, json!(null))), "", "wrong answer to trigger/poll"),
        (Some(result(3, json!({"values": null, "more": 1}))), "", "unknown field `more`"),
        (Some(result(3, json!({"values": [{"key": "n", "value": 7}]}))), "", "expected a string"),
        (Some(result(3, json!({"values": [pair("n"), pair("n")]}))), "", "can be called \"n\""),
        (Some(result(3, json!({"values": [pair("repository")]}))), "", "called \"repository\""),
        (Some(result(9, json!({"values": null}))), "", "its id is not the request's"),
        (Some("[".repeat(1000)), "", "wrong answer to trigger/poll"),
        (None, "printf 01000001", "16777217 bytes, and the limit is 16777216"),
        (None, "printf 00000009{", "ended before it answered trigger/poll (exit status 0)"),
        (None, "sleep 600 & kill -9 $$", "killed by signal 9"),
    ] {
        let mut bodies =
            vec![result(1, json!({"protocol_version": 2})), result(2, json!({"ok": true}))];
        bodies.extend(answer);
        let project = TestProject::new();
        let round =
            poll(&project.load(&(canned(&bodies, then) + &automation("a", "prompt = 'p'"))))
                .await
                .remove(0);
        let error = round.errors[0].to_string();
        assert!(error.contains(cause) && round.found.is_empty(), "{error}");
    }
}

#[tokio::test]
async fn a_plugin_that_hangs_is_killed_at_its_time_limit() {
    let project = TestProject::new();
    let settings =
        canned(&[], "sleep 600") + "timeout = '50ms'\n" + &automation("a", "prompt = 'p'");
    let error = poll(&project.load(&settings)).await[0].errors[0].to_string();
    assert_eq!(error, "plugin py did not answer initialize within 50ms, and was killed");
}

#[tokio::test]
async fn the_batch_size_counts_new_and_duplicate_items_but_not_items_from_earlier_rounds() {
    let project = TestProject::new();
    fill_queue(&project, 5);
    let settings = [
        "[settings.polling]\nbatch_size = 2\n",
        &jobs_plugin("py"),
        &automation("a", "prompt = '${n}'\nfault = 'repeat'"),
    ];
    let automations = project.load(&settings.concat());
    for batch in [&["1", "2"][..], &["3", "4"], &["5"]] {
        assert_eq!(prompts(poll(&automations).await), batch);
    }
    assert_eq!(project.lines("polls").len(), 2 + 4 + 6);
}

#[tokio::test]
async fn a_batch_is_100_items_by_default() {
    let project = TestProject::new();
    fill_queue(&project, 101);
    let automations = project.load(&(jobs_plugin("py") + &automation("a", "prompt = '${n}'")));
    assert_eq!(prompts(poll(&automations).await).len(), 100);
    assert_eq!(prompts(poll(&automations).await), ["101"]);
}

#[tokio::test(start_paused = true)]
async fn watching_continues_after_errors_and_backs_off_to_five_minutes() {
    let project = TestProject::new();
    let missing = "[plugins.py]\ntype = 'command'\nargs = ['./missing']\n".to_owned();
    let automations = project.load(&(missing + &automation("a", "prompt = 'p'")));
    let (sender, mut rounds) = mpsc::unbounded_channel();
    let watching = automations.watch(|round| sender.send((Instant::now(), round)).unwrap());
    let mut times = Vec::new();
    let counting = async {
        while times.len() < 7 {
            let (time, round) = rounds.recv().await.unwrap();
            assert!(round.errors[0].to_string().contains("did not start: cannot run"));
            times.push(time);
        }
    };
    tokio::select! {
        () = watching => panic!("it stopped watching"),
        () = counting => {}
    }
    let waits: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!(waits, [30, 60, 120, 240, 300, 300]);
}

#[tokio::test]
async fn validating_asks_the_plugin_about_parameters_and_fields_and_never_polls() {
    let project = TestProject::new();
    let settings = [
        jobs_plugin("py"),
        automation("a", "prompt = '${title} ${HOME} ${repository}'"),
        automation("b", "prompt = '${titel}'\nlabel = 'x'"),
        automation("c", "prompt = 'p'").replace("next-job", "last-job"),
    ];
    let problems = project.load(&settings.concat()).validate().await;
    let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
    let [parameters, fields, trigger] = &problems[..] else { panic!("{problems:#?}") };
    assert!(parameters.starts_with("abide.toml:8: ") && parameters.contains("['label']"));
    assert!(fields.contains("`titel` (did you mean `title`?)"), "{fields}");
    assert!(trigger.ends_with("has no trigger `last-job`; it has next-job"), "{trigger}");
    assert!(project.lines("polls").is_empty());
}

#[tokio::test]
async fn a_manifest_is_read_from_beside_the_plugin_or_else_printed_by_it() {
    let project = TestProject::new();
    let hello = [result(1, json!({"protocol_version": 2})), result(2, json!({"triggers": []}))];
    project.write(
        "plugin.sh",
        &format!("printf %s '{}'", hello.map(|it| format!("{:08x}{it}", it.len())).concat()),
    );
    let manifest = "\u{feff}manifest_version = 1\r\nprotocol_version = 2\r\nname = 'local'\r\n\
        version = '0.3'\r\nruntime = 'executable'\r\ntrigger_types = ['x']\r\n";
    project.write("curupira-extension.toml", manifest);
    let settings = jobs_plugin("py") + "[plugins.sh]\ntype = 'command'\nargs = ['sh', 'plugin.sh']";
    let listed =
        list_plugins(&project.project(&settings), &project.options.session("plugins".into())).await;
    let versions = listed[..2].iter().map(|it| it.manifest.as_ref().unwrap().version.as_str());
    assert_eq!(versions.collect::<Vec<_>>(), ["1.2.3", "0.3"]);
    assert_eq!(listed[0].triggers[0].fields, ["n", "title", "tags"]);
}
