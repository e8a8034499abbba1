//! Keeps the definitions of an agent's MCP tools out of its requests until they are needed.
//!
//! An agent with many MCP tools also has `load_tools`, whose description lists their names. Loading
//! a tool records its definition in a `ToolsChanged` event. Loading never changes which tools the
//! agent may call.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Block, Effect, ToolOrigin, ToolSpec, arguments,
    journal::{Plan, codec},
};

pub(crate) const NAME: &str = "load_tools";

/// An agent whose MCP tools exceed either of these limits loads them on demand. The first also
/// limits the tools that stay loaded, because providers limit the tools in a request.
const MAX_TOOLS: usize = 40;
const MAX_DEFINITION_BYTES: usize = 48 << 10;
/// The most tools that one search loads.
const MAX_MATCHES: usize = 5;

pub(crate) fn spec() -> ToolSpec {
    let description = "Load the descriptions and arguments of more tools, so that you can call \
        them. Give their names, or search for them with a query. Load all that you expect to need \
        in one call. The tools that you can load are:";
    let schema = json!({
        "type": "object",
        "properties": {
            "names": {"type": "array", "items": {"type": "string"}, "description": "Exact names."},
            "query": {"type": "string", "description": "Words to find in names and descriptions."},
        },
    });
    let spec = ToolSpec::new(NAME, description, schema).with_effect(Effect::Read);
    spec.with_origin(ToolOrigin::Builtin)
}

/// Returns whether `tool` is `load_tools`, and not a user's tool with the same name.
pub(crate) fn is_loader(tool: &ToolSpec) -> bool {
    tool.name == NAME && tool.origin == ToolOrigin::Builtin
}

fn is_loadable(tool: &ToolSpec) -> bool {
    matches!(&tool.origin, ToolOrigin::Mcp { server, .. } if server != ToolOrigin::CUSTOM)
}

impl Plan {
    /// Gives `load_tools` to each profile that has too many MCP tools, unless the name is taken.
    pub(crate) fn add_loader(&mut self) {
        let Err(position) = self.tools.binary_search_by(|it| it.name.as_str().cmp(NAME)) else {
            return;
        };
        let mut is_used = false;
        for profile in self.subagents.values_mut().chain([&mut self.root]) {
            let own = self.tools.iter().filter(|it| profile.tools.contains(&it.name));
            let own = own.filter(|tool| is_loadable(tool));
            let sizes: Vec<_> = own.map(|tool| codec::json(tool).as_str().len()).collect();
            if sizes.len() > MAX_TOOLS || sizes.iter().sum::<usize>() > MAX_DEFINITION_BYTES {
                profile.tools.push(NAME.to_owned());
                profile.tools.sort();
                is_used = true;
            }
        }
        if is_used {
            self.tools.insert(position, spec());
        }
    }
}

/// The tools that one conversation has loaded.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadedTools {
    /// The names, least recently used first.
    names: Vec<String>,
    /// The tools that the latest reply calls. They are never unloaded, because a call that has yet
    /// to run would load its tool again.
    called: BTreeSet<String>,
    /// The tools in a request, or `None` if the agent does not load tools on demand.
    offered: Option<Arc<[ToolSpec]>>,
}

impl LoadedTools {
    pub(crate) fn offered(&self) -> Option<&Arc<[ToolSpec]>> {
        self.offered.as_ref()
    }

    /// Returns whether the model has only the name of `tool`.
    pub(crate) fn lacks(&self, tool: &ToolSpec) -> bool {
        self.offered.is_some() && is_loadable(tool) && !self.names.contains(&tool.name)
    }

    /// Marks the tools that a reply calls as the most recently used.
    pub(crate) fn note_calls(&mut self, reply: &[Block]) {
        self.called = reply.iter().filter_map(|it| Some(it.as_call()?.name.clone())).collect();
        self.names.sort_by_key(|name| self.called.contains(name));
    }

    /// Marks `tools` as loaded, and unloads the least recently used tools that exceed the limit.
    /// Call [`update`](Self::update) afterwards.
    pub(crate) fn add(&mut self, tools: &[ToolSpec]) {
        self.names.retain(|name| tools.iter().all(|tool| tool.name != *name));
        self.names.extend(tools.iter().filter(|it| is_loadable(it)).map(|it| it.name.clone()));
        let mut excess = self.names.len().saturating_sub(MAX_TOOLS);
        self.names.retain(|name| {
            let is_unloaded = excess > 0 && !self.called.contains(name);
            excess -= usize::from(is_unloaded);
            !is_unloaded
        });
    }

    /// Selects the tools to offer from `all` the agent's tools, and returns whether they changed.
    pub(crate) fn update(&mut self, all: &[ToolSpec]) -> bool {
        let offered: Option<Arc<[ToolSpec]>> = all.iter().any(is_loader).then(|| {
            let shown = all.iter().filter(|it| !is_loadable(it) || self.names.contains(&it.name));
            let describe = |tool: &ToolSpec| {
                let mut tool = tool.clone();
                if is_loader(&tool) {
                    let names = all.iter().filter(|it| is_loadable(it));
                    tool.description.extend(names.flat_map(|it| ["\n", it.name.as_str()]));
                }
                tool
            };
            shown.map(describe).collect()
        });
        let has_changed = offered != self.offered;
        self.offered = offered;
        has_changed
    }
}

#[derive(Deserialize)]
struct Input {
    names: Option<Vec<String>>,
    query: Option<String>,
}

/// Returns the tools among `all` that a `load_tools` call asks for, and the call's output.
///
/// `obstacle` returns the reason that an MCP tool cannot be called, if there is one.
///
/// # Errors
///
/// Returns a message for the model if the arguments are invalid.
pub(crate) fn select<'t>(
    all: &'t [ToolSpec],
    input: &Map<String, Value>,
    obstacle: impl Fn(&ToolSpec) -> Option<String>,
) -> Result<(Vec<&'t ToolSpec>, String), String> {
    let Input { names, query } =
        arguments::parse(input, || spec().input_schema).map_err(|error| error.to_string())?;
    let (mut names, mut query) = (names.unwrap_or_default(), query.unwrap_or_default());
    // Claude Code's `ToolSearch` takes names in this form.
    if let Some(list) = query.strip_prefix("select:") {
        names.extend(list.split(',').map(|name| name.trim().to_owned()));
        query.clear();
    }
    if names.is_empty() && query.trim().is_empty() {
        return Err("Give `names`, a `query`, or both.".to_owned());
    }
    let (mut found, mut output) = (search(all, &query), String::new());
    for name in &names {
        match arguments::find_tool(name, all) {
            Some(tool) if found.contains(&tool) => {}
            Some(tool) => found.push(tool),
            None => output += &format!("There is no tool called {name:?}.\n"),
        }
    }
    found.retain(|tool| {
        let Some(reason) = is_loadable(tool).then(|| obstacle(tool)).flatten() else { return true };
        output += &format!("{} cannot be called: {reason}\n", tool.name);
        false
    });
    if found.len() > MAX_TOOLS {
        found.truncate(MAX_TOOLS);
        output += &format!("Only {MAX_TOOLS} tools can be loaded at a time.\n");
    }
    let listed: Vec<_> = found.iter().map(|tool| tool.name.as_str()).collect();
    if listed.is_empty() {
        output += "No tool was loaded. Choose another name from this tool's description.";
    } else {
        output += &format!("You can now call {}.", listed.join(", "));
    }
    Ok((found, output))
}

/// Returns the best matches for the words of `query`. A word counts most in a tool's name.
fn search<'t>(all: &'t [ToolSpec], query: &str) -> Vec<&'t ToolSpec> {
    let query = query.to_lowercase();
    let words: Vec<_> =
        query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let score = |tool: &ToolSpec| -> usize {
        let (name, description) = (tool.name.to_lowercase(), tool.description.to_lowercase());
        let count = |text: &str| words.iter().filter(|word| text.contains(**word)).count();
        3 * count(&name) + count(&description)
    };
    let scored = all.iter().filter(|tool| is_loadable(tool)).map(|tool| (score(tool), tool));
    let mut matches: Vec<_> = scored.filter(|(score, _)| *score > 0).collect();
    matches.sort_by_key(|(score, tool)| (Reverse(*score), tool.name.len()));
    matches.into_iter().take(MAX_MATCHES).map(|(_, tool)| tool).collect()
}
