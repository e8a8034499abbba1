use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use abide_runner::{Subagent, review::Permissions};

use crate::{
    CommandTool, McpServer, Problem, Problems, Settings, Severity, Skill,
    folder::{Folder, Owner},
    hooks, mcp, permissions, settings, skills, strays, subagents, tools,
};

pub(crate) const INSTRUCTIONS_FILE: &str = "bot/instructions.md";
const AGENTS_FILE: &str = "AGENTS.md";

/// All that a project's folder says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Project {
    /// The folder, as an absolute path.
    pub dir: PathBuf,
    /// `abide.toml`.
    pub settings: Settings,
    /// `bot/instructions.md`, unless it is missing or blank.
    pub instructions: Option<String>,
    /// `AGENTS.md`, unless it is missing or blank. It goes after the instructions.
    pub agents_md: Option<String>,
    /// The subagents, sorted by name.
    pub subagents: Vec<Subagent>,
    /// The file that defines each subagent, by name.
    pub subagent_files: BTreeMap<String, PathBuf>,
    /// The skills, sorted by name.
    pub skills: Vec<Skill>,
    /// The custom tools, sorted by file.
    pub tools: Vec<CommandTool>,
    /// The MCP servers, sorted by name.
    pub mcp_servers: Vec<McpServer>,
    /// The rules of both `permissions.json` files.
    pub permissions: Permissions,
    /// Every file that was read, from [`dir`](Self::dir).
    pub files: Vec<PathBuf>,
    /// What may not work as its author meant.
    pub warnings: Vec<Problem>,
}

impl Project {
    /// Reads the project in `dir`, with `env` giving the variables that its files name.
    ///
    /// It blocks, only reads, and gives the same result for the same files and variables.
    pub fn load(
        dir: impl AsRef<Path>,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Problems> {
        let (project, problems) = Self::read(dir, env)?;
        let failed = problems.iter().any(|problem| problem.severity == Severity::Error);
        if failed { Err(Problems(problems)) } else { Ok(project) }
    }

    /// As [`load`](Self::load), but unless there is no folder it gives what could be read, and all
    /// of the problems. With an error among them, the project is fit only for further checks.
    pub fn read(
        dir: impl AsRef<Path>,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<(Self, Vec<Problem>), Problems> {
        let folder = Folder::open(dir.as_ref())?;
        let prose = |path, owner| {
            let file = folder.optional(path, owner)?;
            Some(file.text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let custom_tools = tools::names(&folder);
        let (subagents, subagent_files) = subagents::load(&folder, &custom_tools)
            .into_iter()
            .map(|(name, (subagent, file))| (subagent, (name, file)))
            .unzip();
        strays::report(&folder);
        let mut project = Self {
            dir: folder.dir.clone(),
            settings: settings::load(&folder, &custom_tools),
            instructions: prose(INSTRUCTIONS_FILE, Owner::Abide),
            agents_md: prose(AGENTS_FILE, Owner::Other),
            subagents,
            subagent_files,
            skills: skills::load(&folder),
            tools: tools::load(&folder),
            mcp_servers: mcp::load(&folder, env),
            permissions: permissions::load(&folder),
            files: folder.files_read(),
            warnings: Vec::new(),
        };
        let problems = folder.finish().unwrap_or_else(|problems| problems.0);
        project
            .warnings
            .extend(problems.iter().filter(|it| it.severity == Severity::Warning).cloned());
        Ok((project, problems))
    }

    /// The root agent's system prompt: its instructions, or else `default`, and then `AGENTS.md`.
    pub fn system_prompt(&self, default: &str) -> String {
        let parts = [self.instructions.as_deref().or(Some(default)), self.agents_md.as_deref()];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    /// The folders of the tools' and hooks' scripts in the project at `dir`. Unlike its settings,
    /// which are read once, those are read whenever they run.
    pub fn script_folders(dir: &Path) -> Vec<PathBuf> {
        [tools::FOLDER, hooks::FOLDER].map(|folder| dir.join(folder)).into()
    }

    /// The files and folders that decide what an agent may do, whether or not they exist, as
    /// absolute paths. An agent's file tools must not write them.
    ///
    /// `AGENTS.md` grants nothing and is not among them. A server's `envFile` is.
    pub fn protected_paths(&self) -> Vec<PathBuf> {
        let places =
            [&subagents::FOLDERS[..], &skills::FOLDERS, &mcp::FILES, &permissions::FILES].concat();
        let places = places.iter().map(|(path, _)| *path);
        let places = places
            .chain([settings::FILE, tools::FOLDER, hooks::FOLDER, INSTRUCTIONS_FILE])
            .map(Path::new);
        // A file that was read can differ in letter case from its place, or be a link out of it.
        let read =
            self.files.iter().filter(|path| !path.as_os_str().eq_ignore_ascii_case(AGENTS_FILE));
        let mut paths: Vec<_> =
            places.chain(read.map(PathBuf::as_path)).map(|p| self.dir.join(p)).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}
