//! Serves the model for the tree in `scripts/interop`, until standard input closes.
//!
//! Prints its URL first. At the end, prints any requests that it refused, and fails if there are
//! any.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use abide_test_provider::{Reply, TestProvider};
use serde_json::json;

fn main() -> io::Result<ExitCode> {
    let provider = TestProvider::start(|request| {
        let reply = Reply::new().thinking("Work out the next step.");
        let task = |name| json!({ "subagent_type": name, "prompt": request.prompt() });
        match request.results.last() {
            Some(result) => reply.text(&result.output),
            None if request.system.contains("lead") => reply.call("task", task("middle")),
            None if request.system.contains("relay") => reply.call("task", task("leaf")),
            None => reply.call("get_weather", json!({ "city": "Paris" })),
        }
    });
    writeln!(io::stdout(), "{}", provider.url())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut refusals = provider.refusals();
    // LiteLLM asks for a list of models as it starts, and the mock has none.
    refusals.retain(|refusal| !refusal.ends_with("/v1/models"));
    refusals.iter().try_for_each(|refusal| writeln!(io::stderr(), "refused {refusal}"))?;
    Ok(if refusals.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
