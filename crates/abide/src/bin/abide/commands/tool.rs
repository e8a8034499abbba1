//! `tool call`: runs one tool without a model or a store.

use std::io::{self, Read};

use serde_json::{Map, Value, json};

use crate::{
    args,
    config::load_project,
    exit::{Exit, Failure, Result},
    output::{self, json},
};

const MAX_INPUT_BYTES: usize = 8 << 20;

pub(super) async fn call(args: args::ToolCall) -> Result {
    let (name, input) = (&args.name, input(&args.input)?);
    let mut config = args.location.config(&args.sandbox);
    config.workspace = Some(args.workspace.clone());
    let result = load_project(config)?.call_tool(name, input).await?;
    let (outcome, exit) =
        if result.is_error { ("error", Exit::Failed) } else { ("ok", Exit::Finished) };
    let text = result.output;
    if args.location.json {
        json::print(&json!({"tool": name, "outcome": outcome, "output": text}))?;
    } else {
        output::print(text.strip_suffix('\n').unwrap_or(&text))?;
    }
    Ok(exit)
}

fn input(flag: &str) -> Result<Map<String, Value>> {
    let mut bytes = Vec::from(flag);
    if flag == "-" {
        bytes.clear();
        let read = io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| Failure::usage(format!("cannot read the input: {error}")))?;
    }
    if bytes.len() > MAX_INPUT_BYTES {
        return Err(Failure::usage(format!("the input is over {MAX_INPUT_BYTES} bytes")));
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(json).map_err(|error| {
        Failure::usage(format!(
            r#"--input must be a JSON object, as in '{{"path": "a"}}': {error}"#
        ))
    })
}
