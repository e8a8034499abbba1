//! `serve`: the HTTP service, with a worker beside it.

use std::{net::SocketAddr, num::NonZeroUsize, sync::Arc};

use abide::{
    deploy::Deployer,
    hooks::Reach,
    server::{Server, ServerOptions, Token},
    triggers::channels,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{
    deploy::Validation,
    worker::{Audience, Worker, Yard},
};
use crate::{
    args,
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    hooks::wind_down,
    hosted::Operator,
    loaded::Source,
    output::{self, json, logging},
    signals::stop_on_signal,
    stores::{StoreUrl, TOKEN_VARIABLE, given_token},
};

pub(super) async fn serve(args: args::Serve) -> Result {
    let access = Access::from_env()?;
    let mut operator = Operator::new(&args.place, &args.running, &args.hosted)?;
    (operator.token, operator.works) = (Some(access.token.clone()), args.concurrency > 0);
    let deployer = operator.checkouts()?.map(|checkouts| Deployer::new(checkouts, Validation));
    let stop = stop_on_signal()?;
    let Some(source) = stop.run_until_cancelled(operator.open()).await.transpose()? else {
        return Ok(Exit::Finished);
    };

    let mut service = Service::new(source, access, deployer, Mode::Live, stop);
    // Serving a store alone needs no model, so having none is not a mistake.
    let loaded = service.source.current();
    if let Some(concurrency) = NonZeroUsize::new(args.concurrency)
        && !loaded.options.model.is_empty()
    {
        service.hire(Yard::open(&loaded, &args.running, args.checkouts)?, concurrency)?;
    }
    let listener = service.listen(&args.listen).await?;
    if service.worker.is_none() && args.concurrency > 0 {
        tracing::warn!(
            "no model is set, so runs wait for another worker: pass --model to run them"
        );
    }
    if let Some(tasks) = loaded.context.settings.triggers.max_active_tasks
        && tasks.get() < args.concurrency
    {
        tracing::warn!(
            "max_active_tasks bounds only dispatch: pass --concurrency {tasks} to keep to it"
        );
    }
    Ok(service.run(listener).await)
}

/// What a service is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Real work. Its log is JSON.
    Live,
    /// Trying a project out. Its log is for a person, and no trigger that keeps its own time, such
    /// as a schedule or a poll, may fire.
    Playground,
}

/// The token that clients need.
#[derive(Clone)]
pub(super) struct Access {
    token: Token,
    /// Whether we made it up. One that the user chose is theirs to keep out of logs.
    is_ours: bool,
}

impl Access {
    pub(super) fn from_env() -> Result<Self> {
        let given = given_token();
        let token = given.as_deref().map_or_else(|| Ok(Token::random()), Token::new);
        let token = token.map_err(|error| Failure::usage(format!("{TOKEN_VARIABLE}: {error}")))?;
        Ok(Self { token, is_ours: given.is_none() })
    }

    /// Makes the token a secret, which no model or tool sees.
    pub(super) fn keep_from(&self, equipment: &mut Equipment) {
        equipment.secrets = equipment.secrets.clone().with(TOKEN_VARIABLE, self.token.expose());
    }

    /// The page's address.
    fn link(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip([127, 0, 0, 1].into());
        }
        let fragment = self.is_ours.then(|| format!("#token={}", self.token.expose()));
        format!("http://{address}/{}", fragment.unwrap_or_default())
    }
}

/// A server and what works beside it: make one, [hire](Self::hire), [listen](Self::listen), and
/// [run](Self::run).
pub(super) struct Service {
    source: Source,
    access: Access,
    mode: Mode,
    server: Server,
    worker: Option<(Arc<Worker>, NonZeroUsize)>,
    stop: CancellationToken,
}

impl Service {
    pub(super) fn new(
        source: Source,
        access: Access,
        deployer: Option<Deployer>,
        mode: Mode,
        stop: CancellationToken,
    ) -> Self {
        let loaded = source.current();
        let mut options =
            ServerOptions::new(loaded.options.clone(), access.token.clone(), stop.clone());
        options.deployer = deployer;
        options.store_is_readable_files =
            matches!(loaded.context.stores.records, StoreUrl::Jsonl(_));
        Self { source, access, mode, server: Server::new(options), worker: None, stop }
    }

    /// Gives it a worker, which runs up to `concurrency` trees at once in `yard`.
    pub(super) fn hire(&mut self, yard: Yard, concurrency: NonZeroUsize) -> Result<()> {
        let audience = match self.mode {
            Mode::Live => Audience::Service(self.server.clone()),
            Mode::Playground => Audience::User { json: self.source.current().context.json },
        };
        let worker = Worker::new(self.source.clone(), yard, audience, self.stop.clone())?;
        self.worker = Some((worker, concurrency));
        Ok(())
    }

    /// Takes the address `listen`, and prints the page's.
    pub(super) async fn listen(&self, listen: &str) -> Result<TcpListener> {
        let refuse =
            |error| Failure::usage(format!("cannot listen on {listen}: {error}; see --listen"));
        let listener = TcpListener::bind(listen).await.map_err(refuse)?;
        let address = listener.local_addr().map_err(refuse)?;

        let (link, context) = (self.access.link(address), &self.source.current().context);
        if context.json {
            json::print(&serde_json::json!({"url": link}))?;
        } else {
            output::print(link)?;
        }
        if self.mode == Mode::Live {
            logging::use_json();
            let (project, store) = (context.project_name(), context.stores.records.to_string());
            let release = self.source.current().options.release.as_ref().map(ToString::to_string);
            tracing::info!(%address, project, store, release, "serving");
        } else {
            logging::omit_requests();
        }
        if !address.ip().is_loopback() {
            tracing::warn!(
                "other machines can reach this plain HTTP: put a proxy with TLS in front"
            );
        }
        Ok(listener)
    }

    /// Serves and works until it is told to stop.
    pub(super) async fn run(self, listener: TcpListener) -> Exit {
        let working = async {
            match &self.worker {
                Some((worker, concurrency)) => worker.clone().run(*concurrency, false).await,
                None => {
                    let hooks = self.source.current().hooks.clone();
                    hooks.start(Reach::Project);
                    self.stop.cancelled().await;
                    wind_down(&hooks, &self.stop).await;
                    Exit::Finished
                }
            }
        };
        let keeping_up = self
            .stop
            .run_until_cancelled(async { tokio::join!(self.source.follow(), self.keep_up()) });
        let serving = async {
            if self.mode != Mode::Live {
                return self.server.serve(listener).await;
            }
            let source = self.source.clone();
            let webhooks = channels::router(move || {
                let loaded = source.current();
                (loaded.triggers.channels.clone(), loaded.options.clone())
            });
            self.server.serve_with(listener, webhooks).await;
        };
        let ((), exit, _) = tokio::join!(serving, working, keeping_up);
        tracing::info!("stopped");
        exit
    }

    /// Has the server and the triggers follow the project through each change.
    async fn keep_up(&self) {
        let mut project = self.source.subscribe();
        loop {
            let loaded = project.borrow_and_update().clone();
            self.server.reload(loaded.options.clone());
            let triggering = async {
                let watching =
                    loaded.triggers.automations.watch(|round| super::dispatch::log(&round));
                tokio::join!(loaded.triggers.channels.introduce(), watching);
            };
            tokio::select! {
                () = triggering, if self.mode == Mode::Live => return,
                // `self` holds the sender, so this cannot fail.
                _ = project.changed() => {}
            }
        }
    }
}
