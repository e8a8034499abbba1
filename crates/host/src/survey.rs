//! Works out which tools a project's agents would have, without running an agent.

use std::{collections::BTreeSet, env, path::Path};

use abide_project::Project;
use abide_runner::{AgentOptions, Effect, ToolOrigin, ToolSpec, journal::Plan};
use serde_json::json;

use crate::{Context, HostConfig, ResolvedProject, Result, Warning, guards};

/// A description of a project's agents and tools, which `abide info` prints.
#[non_exhaustive]
pub struct Survey {
    /// The project's files, read with each variable's name in place of its value.
    pub project: Project,
    /// The options that the project's agents would have.
    pub options: AgentOptions,
    /// The tools that were opened.
    pub tools: Vec<ToolSpec>,
    /// Placeholders for the tools of MCP servers that were not started. In their names,
    /// [`WILDCARD`](Self::WILDCARD) stands for `*`.
    pub unlisted: Vec<ToolSpec>,
    /// The models, prompts and tools that a new run would be pinned to.
    pub plan: Plan,
    /// The warnings about the project.
    pub warnings: Vec<Warning>,
}

impl Survey {
    /// The text that replaces `*` in the name of an [unlisted](Self::unlisted) tool.
    pub const WILDCARD: &str = "-any-";

    /// Describes the project in `dir` from its files alone. No process is started.
    ///
    /// # Errors
    ///
    /// Fails if the project is invalid.
    pub async fn offline(dir: &Path) -> Result<Self> {
        let project = load(dir)?;
        let (config, mut offline) = (HostConfig::new(dir), project.clone());
        offline.mcp_servers.clear();
        let context = Context::new(&config.location, project.settings.clone())?;
        let resolved = ResolvedProject::new(context, offline, config)?;
        let warnings = project.warnings.iter().cloned().map(Warning::Project).collect();
        let unlisted = unlisted_tools(&project);
        Ok(Self { warnings, ..Self::of(resolved, project, unlisted).await? })
    }

    /// Describes a project after starting its MCP servers and listing their tools.
    ///
    /// # Errors
    ///
    /// Fails as [`ResolvedProject::load`] does, or if a server does not start.
    pub async fn connected(config: HostConfig) -> Result<Self> {
        let project = load(&config.location.dir)?;
        Self::of(ResolvedProject::load(config)?, project, Vec::new()).await
    }

    pub(crate) async fn of(
        mut resolved: ResolvedProject,
        project: Project,
        unlisted: Vec<ToolSpec>,
    ) -> Result<Self> {
        resolved.config.workspace = Some(resolved.context.dir.clone());
        let (options, tools) = resolved.open_tools().await?;
        let tools: Vec<_> = tools.iter().map(|tool| tool.spec().clone()).collect();
        let plan = Plan::draw(&options, [&tools[..], &unlisted].concat())?;
        Ok(Self { project, options, tools, unlisted, plan, warnings: resolved.warnings() })
    }
}

/// Loads the project with its own folder as the workspace, so that the current folder has no
/// effect.
fn load(dir: &Path) -> Result<Project> {
    let mut project = Project::load(dir, &placeholder)?;
    let errors = guards::add_surrounding(&mut project, Some(dir), &placeholder);
    if errors.is_empty() { Ok(project) } else { Err(errors.into()) }
}

/// Returns a variable's name in place of its value. `HOME` stays real, because files are read
/// there.
fn placeholder(name: &str) -> Option<String> {
    let home = (name == "HOME").then(|| env::var(name).ok()).flatten();
    Some(home.unwrap_or_else(|| format!("${{{name}}}")))
}

/// Returns placeholders for the tools of MCP servers that are not started.
///
/// Each server gets one for every name or pattern in a tool list, and one for all its other tools.
/// They are marked as reads, because any of a server's tools may turn out to be a read.
fn unlisted_tools(project: &Project) -> Vec<ToolSpec> {
    let filters = project.subagents.iter().map(|it| &it.tools).chain([&project.settings.tools]);
    let listed: Vec<_> =
        filters.flat_map(|filter| filter.only.iter().flatten().chain(&filter.except)).collect();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let mut specs = Vec::<ToolSpec>::new();
    for server in project.mcp_servers.iter().map(|server| &server.name) {
        let prefix = format!("{server}__");
        let tools = listed.iter().filter_map(|name| name.strip_prefix(&prefix)).chain(["*"]);
        for tool in tools.collect::<BTreeSet<_>>() {
            let name = format!("{prefix}{}", tool.replace('*', Survey::WILDCARD));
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
