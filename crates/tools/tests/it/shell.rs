//! Tests of `shell` in which the owning process stays alive.

use serde_json::json;

use crate::support::{TOKEN, builtin, is_running, pids, until_gone};

#[tokio::test]
async fn output_is_in_order_and_ends_with_the_exit_status() {
    let (_folder, tools) = builtin().await;
    for (command, expected) in [
        ("echo a; echo b >&2; echo c", Ok("a\nb\nc\n")),
        (r"printf 'a\0\377b'", Ok("a\0\u{fffd}b")),
        ("cat; echo no stdin", Ok("no stdin\n")),
        ("exec >&- 2>&-; sleep 0.1; exit 2", Err("[exit status 2]")),
        ("printf oops; exit 3", Err("oops\n[exit status 3]")),
        ("kill -9 0", Err("[killed by signal 9]")),
    ] {
        let result = tools.call("shell", json!({"command": command})).await;
        assert_eq!(result.as_deref().map_err(String::as_str), expected);
    }
    tools.fails("shell", json!({"command": "a\0"}), "nul byte").await;
    tools.fails("shell", json!({"command": "", "timeout_seconds": 3601}), "1 to 3600").await;
}

#[tokio::test]
async fn a_command_gets_its_call_id_and_inherits_no_secret() {
    let (folder, tools) = builtin().await;
    assert!(std::env::var_os("CARGO_PKG_NAME").is_some(), "run the tests with cargo");
    let command = "echo $ABIDE_CALL_ID $ABIDE_AGENT_ID ${CARGO_PKG_NAME-unset} $PWD";
    let expected = format!("call_01 agent-1 unset {}\n", folder.root.display());
    assert_eq!(tools.ok("shell", json!({"command": command})).await, expected);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_leads_a_session_with_no_terminal() {
    let (_folder, tools) = builtin().await;
    let command = "read -r pid _ _ _ _ session tty _ < /proc/$$/stat; echo $((pid - session)) $tty";
    assert_eq!(tools.ok("shell", json!({"command": command})).await, "0 0\n");
}

#[tokio::test]
async fn a_secret_printed_in_two_chunks_is_redacted() {
    let (_folder, tools) = builtin().await;
    let (start, end) = TOKEN.split_at(7);
    let command = format!("printf {start}; sleep 0.1; printf {end}");
    assert_eq!(tools.ok("shell", json!({"command": command})).await, "[redacted:TOKEN]");
}

#[tokio::test]
async fn the_result_of_a_command_that_contains_a_placeholder_has_a_note() {
    let (_folder, tools) = builtin().await;
    let command = "printf done; echo 'key=[redacted:TOKEN]' >f";
    let output = tools.ok("shell", json!({"command": command})).await;
    assert!(output.starts_with("done\n[The command contains [redacted:TOKEN], which"), "{output}");
    tools.fails("shell", json!({"command": format!("{command}; false")}), "not the secret").await;
}

#[tokio::test]
async fn oversized_output_keeps_its_head_and_tail() {
    let (_folder, tools) = builtin().await;
    let command = "echo first; yes | head -c 20000000; echo last";
    let output = tools.ok("shell", json!({"command": command})).await;
    assert!(output.len() <= 8 << 20 && output.contains("bytes left out"));
    assert!(output.starts_with("first\n") && output.ends_with("last\n"));
}

#[tokio::test]
async fn a_command_that_never_stops_printing_times_out() {
    let (_folder, tools) = builtin().await;
    let input = json!({"command": "trap '' TERM; yes", "timeout_seconds": 1});
    let error = tools.call("shell", input).await.unwrap_err();
    assert!(error.ends_with("[timed out after 1s and was killed]"));
}

#[tokio::test]
async fn a_background_child_that_holds_the_pipe_ends_with_the_call() {
    let (_folder, tools) = builtin().await;
    let output = tools.ok("shell", json!({"command": "sleep 600 & echo $!"})).await;
    until_gone(&pids(&output)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_job_in_a_group_of_its_own_is_gone_when_the_call_returns() {
    let (_folder, tools) = builtin().await;
    let output = tools.ok("shell", json!({"command": "set -m; sleep 600 & echo $!"})).await;
    assert!(!is_running(&pids(&output)[0]));
}

#[tokio::test]
async fn dropping_a_call_ends_its_processes() {
    let (_folder, tools) = builtin().await;
    let input = json!({"command": "sleep 600 & echo $$ $! > pids; wait"});
    until_gone(&tools.abandon("shell", input).await).await;
}
