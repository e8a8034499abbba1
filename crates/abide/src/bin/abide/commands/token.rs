//! `token`: manages the tokens that give access to a project's servers.

use abide::{
    host::Intent,
    server::{TokenInfo, Tokens},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::Api,
    args::{NewToken, Token, TokenScope},
    config::{non_blank, user},
    exit::{Exit, Failure, Result},
    output::{self, human, json, note, table},
};

pub(super) async fn dispatch(command: Token) -> Result {
    match command {
        Token::Create(args) => create(args).await,
        Token::List(at) => list(at).await,
        Token::Revoke { name, at } => revoke(&name, at).await,
    }?;
    Ok(Exit::Finished)
}

/// Where a command reads and writes tokens.
enum TokenSource {
    Store(Tokens),
    Server(Api),
}

impl TokenSource {
    async fn open(at: &TokenScope, may_create: bool) -> Result<Self> {
        let context = at.location.context()?;
        context.stores.require_shared()?;
        match (Api::of(&context)?, non_blank(&at.project)) {
            (Some(_), Some(_)) => {
                Err(Failure::usage("a server has only one project: remove --project"))
            }
            (Some(api), None) => Ok(Self::Server(api)),
            (None, project) => {
                let store = if may_create {
                    context.stores.open().await?
                } else {
                    context.store_or_empty().await?
                };
                if project.is_none() {
                    context.identify(store.clone(), Intent::Read).await?;
                }
                let project = project.map_or_else(|| context.project_name(), str::to_owned);
                Ok(Self::Store(Tokens::new(store, project)))
            }
        }
    }
}

async fn create(NewToken { name, role, at }: NewToken) -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Created {
        token: String,
        #[serde(flatten)]
        info: TokenInfo,
    }

    let role = role.into();
    let created = match TokenSource::open(&at, true).await? {
        TokenSource::Server(api) => {
            api.post(&["tokens"], json!({"name": name, "role": role})).await?
        }
        TokenSource::Store(tokens) => {
            let (token, info) = tokens.create(&name, role, &user()).await?;
            Created { token: token.expose().to_owned(), info }
        }
    };
    if at.location.json { json::print(&created) } else { output::print(&created.token) }?;
    let project = created.info.project;
    note(format_args!(
        "created the {role} token {name} for project {project:?}; it will not be shown again"
    ));
    Ok(())
}

async fn list(at: TokenScope) -> Result<()> {
    #[derive(Deserialize)]
    struct Listing {
        tokens: Vec<TokenInfo>,
    }

    let tokens = match TokenSource::open(&at, false).await? {
        TokenSource::Server(api) => api.get::<Listing>(&["tokens"]).await?.tokens,
        TokenSource::Store(tokens) => tokens.list().await?,
    };
    if at.location.json {
        return tokens.iter().try_for_each(json::print);
    }
    if tokens.is_empty() {
        note("the project has no tokens");
        return Ok(());
    }
    let mut rows = vec![["NAME", "ROLE", "PROJECT", "CREATED", "BY"].map(str::to_owned)];
    rows.extend(tokens.into_iter().map(|it| {
        [it.name, it.role.to_string(), it.project, human::age(it.created_at), it.created_by]
    }));
    table::lay_out(&rows, &[]).iter().try_for_each(output::print)
}

async fn revoke(name: &str, at: TokenScope) -> Result<()> {
    match TokenSource::open(&at, false).await? {
        TokenSource::Server(api) => api.post(&["tokens", name, "revoke"], json!({})).await?,
        TokenSource::Store(tokens) => tokens.revoke(name).await?,
    }
    if at.location.json {
        json::print(&json!({"name": name, "revoked": true}))?;
    }
    note(format_args!("revoked {name}"));
    Ok(())
}
