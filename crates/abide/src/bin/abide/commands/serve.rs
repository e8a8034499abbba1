//! `serve`: the HTTP service, with a worker beside it.

use std::{net::SocketAddr, num::NonZeroUsize};

use abide::server::{Server, ServerOptions, Token};
use tokio::net::TcpListener;

use super::worker::{Audience, Worker};
use crate::{
    args,
    context::Context,
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    output::{self, json, logging},
    signals::stop_on_signal,
    stores::{StoreUrl, TOKEN_VARIABLE, given_token},
};

pub(super) async fn serve(args: args::Serve) -> Result {
    let context = Context::load(&args.place)?;
    let mut equipment = Equipment::load(&context)?;
    let given = given_token();
    let token = given.as_deref().map_or_else(|| Ok(Token::random()), Token::new);
    let token = token.map_err(|error| Failure::usage(format!("{TOKEN_VARIABLE}: {error}")))?;
    equipment.secrets = equipment.secrets.with(TOKEN_VARIABLE, token.expose());

    let stop = stop_on_signal()?;
    let agent = equipment.options(&context, &args.running, context.stores.open().await?)?;
    let mut options = ServerOptions::new(agent.clone(), token.clone(), stop.clone());
    options.store_is_readable_files = matches!(context.stores.records, StoreUrl::Jsonl(_));
    let server = Server::new(options);

    // Serving a store alone needs no model, so having none is not a mistake.
    let lacks_model = agent.model.is_empty() && args.concurrency > 0;
    let concurrency = NonZeroUsize::new(args.concurrency).filter(|_| !lacks_model);
    let audience = Audience::Service(server.clone());
    let hire = |_| Worker::new(agent, &args.running, args.checkouts, audience, stop.clone());
    let worker = concurrency.map(hire).transpose()?;
    let listen = &args.listen;
    let refuse =
        |error| Failure::usage(format!("cannot listen on {listen}: {error}; see --listen"));
    let listener = TcpListener::bind(listen).await.map_err(refuse)?;
    let address = listener.local_addr().map_err(refuse)?;

    // A token that the user chose is theirs to keep out of logs.
    let link = link(address, given.is_none().then_some(&token));
    if context.json {
        json::print(&serde_json::json!({"url": link}))?;
    } else {
        output::print(link)?;
    }
    logging::use_json();
    let (project, store) = (context.project_name(), context.stores.records.to_string());
    tracing::info!(%address, project, store, "serving");
    if !address.ip().is_loopback() {
        tracing::warn!("other machines can reach this plain HTTP: put a proxy with TLS in front");
    }
    if lacks_model {
        tracing::warn!(
            "no model is set, so runs wait for another worker: pass --model to run them"
        );
    }

    let working = async {
        match worker.zip(concurrency) {
            Some((worker, concurrency)) => worker.run(concurrency, false).await,
            None => Exit::Finished,
        }
    };
    let ((), exit) = tokio::join!(server.serve(listener), working);
    tracing::info!("stopped");
    Ok(exit)
}

fn link(mut address: SocketAddr, token: Option<&Token>) -> String {
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    let fragment = token.map(|token| format!("#token={}", token.expose())).unwrap_or_default();
    format!("http://{address}/{fragment}")
}
