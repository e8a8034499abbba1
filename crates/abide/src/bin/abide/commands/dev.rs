//! `dev`: the page as a playground, on a project that is read again whenever it changes.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use abide::project::{Problems, Project};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    serve::{Access, Mode, Service},
    worker::Yard,
};
use crate::{
    args,
    context::Context,
    equipment::Equipment,
    exit::{Failure, Result},
    loaded::{Loaded, Source},
    output::note,
    scripts,
    signals::stop_on_signal,
    variables::Variables,
};

/// How often the project is read. Unlike a file system's notices, this sees through links, shared
/// folders and every editor's way of saving.
const POLL: Duration = Duration::from_millis(250);

pub(super) async fn dev(mut args: args::Dev) -> Result {
    // The files are the user's, and no tree's earlier state may replace them.
    args.running.no_restore = true;
    let playground = Playground { access: Access::from_env()?, args };
    let seen = read(&playground.args.place.dir).await;
    let (context, equipment) = playground.read()?;
    let stop = stop_on_signal()?;
    let store = context.stores.open().await?;
    let source = Source::new(Loaded::new(context, equipment, &playground.args.running, store)?);

    let Playground { args, access } = &playground;
    let mut service =
        Service::new(source.clone(), access.clone(), None, Mode::Playground, stop.clone());
    let workspace = source.current().options.workspace.clone();
    service.hire(Yard::in_place(), args.concurrency)?;
    let listener = service.listen(&args.listen).await?;
    note(format_args!(
        "open that page; agents work in {}, and the project reloads when it changes",
        workspace.display()
    ));
    let reloading = stop.run_until_cancelled(playground.keep_fresh(&source, seen));
    Ok(tokio::join!(service.run(listener), reloading).0)
}

/// What a project's files say at one moment, and when each of its scripts was last written.
type Reading = Option<std::result::Result<(Project, Vec<Option<SystemTime>>), Problems>>;

async fn read(dir: &Path) -> Reading {
    let dir = PathBuf::from(dir);
    let read = move || {
        let project = Project::load(&dir, &Variables::lookup())?;
        let written = |(script, _)| dir.join::<&str>(script).metadata().ok()?.modified().ok();
        let scripts = scripts::named(&project).into_iter().map(written).collect();
        Ok((project, scripts))
    };
    spawn_blocking(read).await.ok()
}

struct Playground {
    args: args::Dev,
    access: Access,
}

impl Playground {
    fn read(&self) -> Result<(Context, Equipment)> {
        let mut context = Context::load(&self.args.place)?;
        // Under a name of its own, it takes no work from the project's workers, nor they from it.
        context.settings.name = Some(format!("{} (dev)", context.project_name()));
        let mut equipment = Equipment::load(&context)?;
        self.access.keep_from(&mut equipment);
        Ok((context, equipment))
    }

    /// Reloads whenever the files come to differ from `seen`.
    async fn keep_fresh(&self, source: &Source, mut seen: Reading) {
        let dir = &self.args.place.dir;
        loop {
            sleep(POLL).await;
            let now = read(dir).await;
            if now == seen {
                continue;
            }
            // A file that is being saved is empty or missing for a moment.
            sleep(POLL / 5).await;
            if read(dir).await != now {
                continue;
            }
            seen = now;
            match self.reload(source) {
                Ok(()) => note("reloaded the project"),
                Err(failure) => {
                    failure.report();
                    note("the last good project stays in use");
                }
            }
        }
    }

    fn reload(&self, source: &Source) -> Result<()> {
        let (last, (context, equipment)) = (source.current(), self.read()?);
        let place = |it: &Context| {
            (it.project_name(), it.stores.urls().map(ToString::to_string).collect::<Vec<_>>())
        };
        if place(&context) != place(&last.context) {
            return Err(Failure::usage("the name or the store has changed: start `dev` again"));
        }
        let loaded = last.successor(context, equipment, &self.args.running)?;
        loaded.options.check_models()?;
        source.replace(loaded);
        Ok(())
    }
}
