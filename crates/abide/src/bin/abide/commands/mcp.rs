use std::sync::Arc;

use abide::Session;

use crate::{
    args,
    context::Context,
    equipment::{Equipment, workspace},
    exit::{Exit, Failure, Result},
};

pub(super) async fn serve(args: args::Mcp) -> Result {
    let context = Context::load(&args.place)?;
    let equipment = Equipment::load(&context)?.confined(&context, &args.confining)?;
    let tools = equipment.custom_tools()?;
    let session = Session {
        // Its calls belong to no stored tree.
        tree: format!("mcp-{}", std::process::id()).into(),
        workspace: workspace(&args.workspace)?.into(),
        secrets: Arc::new(equipment.secrets),
    };
    tools.serve_stdio(session).await.map_err(|error| Failure::new(Exit::Failed, error))?;
    Ok(Exit::Finished)
}
