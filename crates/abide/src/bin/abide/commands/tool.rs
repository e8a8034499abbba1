//! `tool call`: tries one tool, with no model and no store.

use std::io::{self, Read};

use abide::{InvalidArguments, Purpose, ToolContext, project::McpServer, review::Rule};
use serde_json::{Map, Value, json};

use crate::{
    args,
    context::Context,
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    output::{self, json},
    survey::Survey,
};

const MAX_INPUT_BYTES: usize = 8 << 20;

pub(super) async fn call(args: args::ToolCall) -> Result {
    let (name, input) = (&args.name, input(&args.input)?);
    let context = Context::load(&args.place)?;
    let mut equipment = Equipment::load(&context)?.confined(&context, &args.confining)?;
    keep_servers_for(name, &mut equipment.project.mcp_servers);
    let Survey { options, session, tools } =
        Survey::open(&context, &equipment, &args.workspace).await?;

    let Some(tool) = tools.iter().find(|tool| tool.spec().name == *name) else {
        let mut known: Vec<_> = tools.iter().map(|tool| tool.spec().name.as_str()).collect();
        known.sort_unstable();
        return Err(Failure::usage(format!(
            "there is no tool {name:?} to call by hand; use one of {}, or SERVER__TOOL",
            known.join(", ")
        )));
    };
    // Whoever types this is the person whom an approval or a review would have asked.
    if let Rule::Deny(reason) = options.permissions.rule(tool.spec(), &input) {
        return Err(Failure::usage(format!("the call was not run: {reason}")));
    }
    let unique = format!("{}_{}", std::process::id(), jiff::Timestamp::now().as_millisecond());
    let call = ToolContext::new(
        format!("call_{unique}").as_str().into(),
        session.tree.root(),
        Purpose::Live,
        session,
    );
    let redact = |text: &str| options.secrets.redact(text).into_owned();
    let (outcome, text, exit) = match tool.call(input, call).await {
        Ok(output) => ("ok", redact(&output.into_text()), Exit::Finished),
        Err(error) if error.is::<InvalidArguments>() => {
            return Err(Failure::usage(redact(&error.to_string())));
        }
        Err(error) => ("error", redact(&error.to_string()), Exit::Failed),
    };
    if context.json {
        json::print(&json!({"tool": name, "outcome": outcome, "output": text}))?;
    } else {
        output::print(text.strip_suffix('\n').unwrap_or(&text))?;
    }
    Ok(exit)
}

/// Drops the servers that cannot have the tool `name`, so that they need not start.
fn keep_servers_for(name: &str, servers: &mut Vec<McpServer>) {
    let has_it = |server: &McpServer| name.starts_with(&format!("{}__", server.name));
    // An unusual server's name is not spelled out in its tools'.
    if !name.contains("__") || servers.iter().any(has_it) {
        servers.retain(has_it);
    }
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
