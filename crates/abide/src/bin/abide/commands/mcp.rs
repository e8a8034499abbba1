//! `mcp`.

use crate::{
    args,
    config::load_project,
    exit::{Exit, Failure, Result},
};

pub(super) async fn serve(args: args::Mcp) -> Result {
    let mut config = args.location.config(&args.sandbox);
    config.workspace = Some(args.workspace);
    let project = load_project(config)?;
    let (tools, session) = (project.custom_tools()?, project.session(&project.workspace()?));
    tools.serve_stdio(session).await.map_err(|error| Failure::new(Exit::Failed, error))?;
    Ok(Exit::Finished)
}
