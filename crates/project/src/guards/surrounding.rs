//! Adds the restrictions of the folders around a workspace to a project.
//!
//! A project is read from one folder, but a repository can have rules at its top and in any folder
//! on the way to the workspace. Only what restricts is taken from those folders.

use std::path::{Path, PathBuf};

use abide_runner::guards::Stage;

use super::{GuardHook, Restrictions};
use crate::{
    Problem, Project, Severity, Unused,
    folder::{Dialect, Folder},
    locate::folders_above,
    permissions,
};

impl Project {
    /// Adds the restrictions in `workspace` and in each folder above it, up to `top`.
    ///
    /// `workspace` must be canonical, and `top` is the top of its git checkout. Returns the
    /// problems in those folders' files. If any is an error, the project must not be used to run an
    /// agent.
    #[must_use]
    pub fn add_surrounding_guards(
        &mut self,
        workspace: &Path,
        top: Option<&Path>,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Vec<Problem> {
        let own = self.dir.canonicalize().unwrap_or_else(|_| self.dir.clone());
        let home = env("HOME").map(PathBuf::from);
        let real_home = home.as_ref().and_then(|home| home.canonicalize().ok());
        let mut problems = Vec::new();
        for mut folder in folders_above(workspace, top) {
            let dir = folder.dir.clone();
            if dir != own {
                // The files in the home folder are the user's own settings for those tools.
                if real_home.as_ref() == Some(&dir) {
                    continue;
                }
                folder.home = home.clone().unwrap_or(folder.home);
                let is_own_checkout = own.starts_with(top.unwrap_or(&dir)) || dir.starts_with(&own);
                let has_rules = self.add_restrictions(&folder, is_own_checkout);
                let found = folder.finish().unwrap_or_else(|problems| problems.0);
                let moved =
                    |it: Problem| Problem { file: self.relative(&dir.join(&it.file)), ..it };
                problems.extend(found.into_iter().map(moved));
                if !has_rules {
                    continue;
                }
            }
            let subfolder = workspace.strip_prefix(&dir).unwrap_or(Path::new("")).to_owned();
            (self.permissions.root, self.permissions.subfolder) = (dir, subfolder);
        }
        self.warnings
            .extend(problems.iter().filter(|it| it.severity == Severity::Warning).cloned());
        problems
    }

    /// Adds the restrictions in `folder`, and returns whether it has any files that restrict.
    ///
    /// A folder outside the project's own checkout may be a stranger's code, so its hooks never run
    /// and its sandbox settings open no hosts.
    fn add_restrictions(&mut self, folder: &Folder, is_own_checkout: bool) -> bool {
        let custom_tools: Vec<_> = self.tools.iter().map(|tool| tool.spec.name.clone()).collect();
        let (restrictions, listed) =
            (Restrictions::load(folder, &custom_tools), permissions::load(folder));
        let files = folder.files_read();
        if files.is_empty() {
            return false;
        }
        self.mcp_servers.retain(|server| {
            let dialect =
                if server.file.starts_with("bot") { Dialect::Abide } else { Dialect::Other };
            !restrictions.disables_server(&server.name, dialect)
        });

        self.settings.tools.readonly |= restrictions.is_readonly;
        let Restrictions { mut hooks, mut permissions, denied_paths, sandbox, claude, .. } =
            restrictions;
        // A rule's or a hook's name ends with its file, which must be found from the project.
        let from_project = self.relative(&folder.dir);
        let rules = permissions.deny.iter_mut().chain(&mut permissions.ask);
        for name in rules.map(|it| &mut it.name).chain(hooks.iter_mut().map(|it| &mut it.name)) {
            let file = files.iter().filter_map(|file| name.rfind(&*file.to_string_lossy())).max();
            if let Some(at) = file {
                name.insert_str(at, &from_project.join("").to_string_lossy());
            }
        }
        let own = &mut self.permissions;
        own.terminal_denylist.extend(listed.terminal_denylist);
        own.mcp_denylist.extend(listed.mcp_denylist);
        own.tool_denylist.extend(listed.tool_denylist);
        own.block_instructions.extend(listed.block_instructions);
        own.deny.extend(permissions.deny);
        own.ask.extend(permissions.ask);
        self.guards.denied_paths.extend(denied_paths);
        claude.apply(folder, self, &mut hooks);

        let hooks = hooks.into_iter().filter_map(|hook| match is_own_checkout {
            true => Some(hook),
            false => not_run(hook, folder),
        });
        self.guards.hooks.extend(hooks.map(|hook| {
            let scripts = hook.scripts.iter().map(|script| folder.dir.join(script)).collect();
            GuardHook { scripts, ..hook }
        }));
        if let Some(mut request) = sandbox.request(folder, &self.settings.hosting) {
            request.domains.retain(|_| is_own_checkout);
            request.hidden.iter_mut().chain(&mut request.protected).for_each(|path| {
                *path = folder.dir.join(&path);
            });
            match &mut self.guards.sandbox {
                None => self.guards.sandbox = Some(request),
                Some(own) => {
                    own.hidden.extend(request.hidden);
                    own.protected.extend(request.protected);
                    own.patterns.extend(request.patterns);
                    own.has_clean_environment |= request.has_clean_environment;
                }
            }
        }
        self.guards.surrounding_files.extend(files.iter().map(|file| folder.dir.join(file)));
        self.guards.surrounding_dirs.push(folder.dir.clone());
        let unused = folder.take_unused().into_iter();
        self.unused.extend(unused.map(|it| Unused { file: from_project.join(&it.file), ..it }));
        true
    }
}

/// Returns a hook that asks a person instead of running `hook`, unless `hook` cannot stop anything.
fn not_run(hook: GuardHook, folder: &Folder) -> Option<GuardHook> {
    let asks = hook.stage != Stage::After;
    let outcome = if asks { "a person must approve what it would check" } else { "it is skipped" };
    let message = format!(
        "abide does not run the hook {}, because it is outside the project's checkout, so {outcome}",
        hook.name
    );
    folder.report(Severity::Warning, &hook.file, message);
    asks.then(|| GuardHook { command: None, scripts: Vec::new(), ..hook })
}
