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
    // Its calls belong to no stored tree.
    let session =
        equipment.session(format!("mcp-{}", std::process::id()), &workspace(&args.workspace)?);
    tools.serve_stdio(session).await.map_err(|error| Failure::new(Exit::Failed, error))?;
    Ok(Exit::Finished)
}
