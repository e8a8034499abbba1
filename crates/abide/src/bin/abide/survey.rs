//! A project's tools and who gets them, for the commands that run no agent.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use abide::{
    AgentOptions, Effect, Session, Tool, ToolOrigin, ToolSpec, journal::Plan, project::Project,
    store::MemoryLocalAgentStore,
};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::{
    args::Running,
    context::Context,
    equipment::Equipment,
    exit::{Failure, Result},
};

/// The tools that an agent would be given, ready to call.
pub(crate) struct Survey {
    pub(crate) options: AgentOptions,
    pub(crate) session: Session,
    pub(crate) tools: Vec<Arc<dyn Tool>>,
}

impl Survey {
    /// Opens the tools of `equipment`, which starts its MCP servers. No store is touched.
    pub(crate) async fn open(
        context: &Context,
        equipment: &Equipment,
        workspace: &Path,
    ) -> Result<Self> {
        let flags = Running { workspace: workspace.to_owned(), ..Running::default() };
        let options = equipment.options_without_checkpoints(
            context,
            &flags,
            Arc::new(MemoryLocalAgentStore::new()),
        )?;
        let session = options.session(format!("survey-{}", std::process::id()).into());
        let toolsets = options.toolsets.iter().chain(&options.custom_tools);
        let opened = try_join_all(toolsets.map(|toolset| toolset.open(&session))).await;
        let opened =
            opened.map_err(|error| Failure::usage(options.secrets.redact(&error.to_string())))?;
        Ok(Self { options, session, tools: opened.into_iter().flatten().collect() })
    }

    pub(crate) fn specs(&self) -> impl Iterator<Item = ToolSpec> {
        self.tools.iter().map(|tool| tool.spec().clone())
    }

    /// What a run would be pinned to, if it had `more` tools too.
    pub(crate) fn plan(&self, more: &[ToolSpec]) -> Result<Plan> {
        Ok(Plan::draw(&self.options, self.specs().chain(more.iter().cloned()).collect())?)
    }
}

/// In the name of a [stand-in](stand_ins), what takes the place of a `*`.
pub(crate) const ANY: &str = "-any-";

/// Stand-ins for the tools of MCP servers that are not started: one for each name or pattern in a
/// tool list, and one for the rest. They are reads, as any of a server's tools may be.
pub(crate) fn stand_ins(project: &Project) -> Vec<ToolSpec> {
    let filters = project.subagents.iter().map(|it| &it.tools).chain([&project.settings.tools]);
    let listed: Vec<_> =
        filters.flat_map(|filter| filter.only.iter().flatten().chain(&filter.except)).collect();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let mut specs = Vec::<ToolSpec>::new();
    for server in project.mcp_servers.iter().map(|server| &server.name) {
        let prefix = format!("{server}__");
        let tools = listed.iter().filter_map(|name| name.strip_prefix(&prefix)).chain(["*"]);
        for tool in tools.collect::<BTreeSet<_>>() {
            let name = format!("{prefix}{}", tool.replace('*', ANY));
            let name: String = name.replace(|c| !is_allowed(c), "_").chars().take(64).collect();
            if specs.iter().all(|spec| spec.name != name) {
                let origin = ToolOrigin::Mcp { server: server.clone(), tool: tool.to_owned() };
                let spec = ToolSpec::new(name, "", json!({})).with_effect(Effect::Read);
                specs.push(spec.with_origin(origin));
            }
        }
    }
    specs
}
