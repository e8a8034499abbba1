//! Decides a project's sandbox, from its `[hosting]` settings and the operator's limits.

mod caps;
mod events;

use std::path::Path;

use abide_project::Project;
use abide_runner::sandbox::Sandbox;

use crate::{
    Context, Error, Result, SandboxConfig, StoreUrl, folders::absolute, stores::LOCAL_FOLDER,
};

/// Returns the sandbox for the project's processes, or `None` if nobody asks for one.
///
/// Fails if the project asks for more than `config` allows.
pub(crate) fn resolve(
    context: &Context,
    project: &Project,
    config: &SandboxConfig,
) -> Result<Option<Sandbox>> {
    let SandboxConfig { enabled, readable, allow_domains, allow_secrets } = config;
    let domains = &project.settings.hosting.egress_domains;
    if !enabled && allow_domains.is_none() && allow_secrets.is_none() && domains.is_none() {
        return Ok(None);
    }
    caps::check(project, config)?;

    let mut sandbox = Sandbox::default();
    sandbox.egress = Some(domains.clone().unwrap_or_default());
    // A host may resolve to a private address only if it is listed without a wildcard. If the
    // operator has a list, that list decides. Otherwise the project's list does.
    let named = allow_domains.as_ref().or(domains.as_ref()).into_iter().flatten();
    sandbox.private_hosts = named.filter(|domain| !domain.is_wildcard()).cloned().collect();
    sandbox.has_clean_environment = allow_secrets.is_some();
    sandbox.protected = project.protected_paths();

    sandbox.readable = vec![project.dir.clone()];
    for path in readable {
        let missing =
            |error| Error::Settings(format!("--sandbox-read {}: {error}", path.display()));
        path.metadata().map_err(missing)?;
        sandbox.readable.push(absolute(path)?);
    }

    // Hide the default store locations even if they are not in use. Otherwise a sandboxed process
    // could create a forged store there, which a later command would use.
    let default = StoreUrl::default_for(&project.dir);
    let defaults = default.path().and_then(Path::parent).map(Path::to_owned);
    let defaults = defaults.into_iter().chain([project.dir.join(LOCAL_FOLDER)]);
    sandbox.hidden =
        defaults.chain(context.stores.urls().flat_map(StoreUrl::local_paths)).collect();
    Ok(Some(sandbox))
}
