//! Reads the command line, and says what is wrong with one.

use std::env;

use abide::postgres;
use clap::{Arg, Command, CommandFactory, FromArgMatches};

use crate::{
    args::Cli,
    exit::{Failure, Result},
};

/// The command that was typed. If that asks for help or the version, this prints it and exits.
pub(crate) fn parse() -> Result<Cli> {
    let matches = without_blank_variables(Cli::command()).try_get_matches();
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        Failure::explained(&without_passwords(error.to_string()))
    })
}

/// Has a variable that is blank, as CI leaves one that it has no value for, count as unset.
fn without_blank_variables(command: Command) -> Command {
    let is_blank = |arg: &Arg| {
        // An operator's list that is blank allows nothing, which is the safe way to be wrong.
        !matches!(arg.get_id().as_str(), "allow_domains" | "allow_secrets")
            && arg
                .get_env()
                .and_then(env::var_os)
                .is_some_and(|it| it.to_string_lossy().trim().is_empty())
    };
    command
        .mut_args(|arg| if is_blank(&arg) { arg.env(None) } else { arg })
        .mut_subcommands(without_blank_variables)
}

/// A complaint quotes the argument at fault, which may be a store's or a repository's URL in the
/// wrong place.
fn without_passwords(complaint: String) -> String {
    env::args_os().fold(complaint, |complaint, arg| {
        let arg = arg.to_string_lossy();
        match ["postgres://", "postgresql://"].iter().find_map(|scheme| arg.find(scheme)) {
            Some(start) => complaint.replace(&arg[start..], &postgres::display_url(&arg[start..])),
            None => match arg.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
                Some((credentials, _)) => complaint.replace(&format!("://{credentials}@"), "://"),
                None => complaint,
            },
        }
    })
}
