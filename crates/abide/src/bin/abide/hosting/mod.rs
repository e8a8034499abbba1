//! The sandbox of a project's processes, from its `[hosting]` and the operator's flags.

mod caps;

use std::path::{Path, PathBuf};

use abide::{postgres, project::Project, sandbox::Sandbox, tools::sandbox};

use crate::{
    args::{Confining, List},
    context::{Context, absolute},
    equipment::Equipment,
    exit::{Failure, Result},
    stores::{LOCAL_FOLDER, StoreUrl},
};

impl Equipment {
    /// Holds the project to `flags`, and to its own `egress_domains`.
    ///
    /// It fails if the project asks for more than they allow, or if its sandbox cannot be made.
    pub(crate) fn confined(mut self, context: &Context, flags: &Confining) -> Result<Self> {
        let Confining { sandbox, sandbox_read, allow_domains, allow_secrets } = flags;
        let domains = &self.project.settings.hosting.egress_domains;
        if !sandbox && allow_domains.is_none() && allow_secrets.is_none() && domains.is_none() {
            return Ok(self);
        }
        caps::check(&self.project, flags)?;
        sandbox::check().map_err(Failure::usage)?;

        let mut walls = walls(context, &self.project);
        for path in sandbox_read {
            let missing =
                |error| Failure::usage(format!("--sandbox-read {}: {error}", path.display()));
            path.metadata().map_err(missing)?;
            walls.readable.push(absolute(path)?);
        }
        // Whoever has the last word on hosts must have named a private one exactly.
        let last_word = allow_domains.as_ref().map(|List(allowed)| allowed).or(domains.as_ref());
        let named = last_word.into_iter().flatten().filter(|domain| !domain.is_wildcard());
        walls.private_hosts = named.cloned().collect();
        walls.has_clean_environment = allow_secrets.is_some();
        self.sandbox = Some(walls.into());
        Ok(self)
    }

    /// Warns of each of `hosting.secret_names` that has no value.
    pub(crate) fn report_missing_secrets(&self) {
        for name in &self.project.settings.hosting.secret_names {
            if self.secrets.value(name).is_none_or(|value| value.trim().is_empty()) {
                tracing::warn!("the secret {name} has no value: run `abide secret set {name}`");
            }
        }
    }
}

fn walls(context: &Context, project: &Project) -> Sandbox {
    let mut walls = Sandbox::default();
    walls.egress = Some(project.settings.hosting.egress_domains.clone().unwrap_or_default());
    walls.readable = vec![project.dir.clone()];
    walls.protected = project.protected_paths();
    // A store that appeared in the default place would be the one that the next command used.
    let default = StoreUrl::default_for(&project.dir);
    let defaults = default.path().and_then(Path::parent).map(Path::to_owned);
    let defaults = defaults.into_iter().chain([project.dir.join(LOCAL_FOLDER)]);
    walls.hidden = defaults.chain(context.stores.urls().flat_map(ways_into)).collect();
    walls
}

/// The files of this machine's that hold the store at `url`, or that open it.
fn ways_into(url: &StoreUrl) -> Vec<PathBuf> {
    match url {
        StoreUrl::Postgres(url) => postgres::local_paths(url),
        other => other.path().map(Path::to_owned).into_iter().collect(),
    }
}
