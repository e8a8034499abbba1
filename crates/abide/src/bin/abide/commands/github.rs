//! `github replay`.

use std::{fs, path::Path};

use abide::{
    Secrets,
    triggers::channels::{ChannelError, Channels, Payload, Replay},
};
use serde_json::json;

use crate::{
    args,
    exit::{Exit, Failure, Result},
    output::{self, json, note},
};

pub(super) async fn dispatch(args::Github::Replay(args): args::Github) -> Result {
    let context = args.location.context()?;
    let secrets = context.secrets();
    let channels = Channels::new(&context.settings, &secrets)?;
    let replay = Replay::open(&channels, args.channel.as_deref(), args.pull).await?;
    let is_wanted = |event: &&str| args.events.iter().any(|it| it == event || it == "all");
    let mut payloads = Vec::new();
    for event in Replay::EVENTS.into_iter().filter(is_wanted) {
        payloads.extend(replay.payloads(event).await?);
    }
    payloads.extend(args.comment.map(|text| replay.comment(&text)));
    if payloads.is_empty() {
        note("the pull request has no such events");
    }

    for payload in payloads {
        let mut row = json!({"event": payload.event, "name": payload.name, "status": "built"});
        if let Some(dir) = &args.fixtures_dir {
            let file = dir.join(format!("{}.json", payload.name));
            save(&payload, dir, &file, &secrets)?;
            (row["status"], row["file"]) = ("saved".into(), file.to_string_lossy().into());
        }
        if !args.dry_run {
            let answer = replay.deliver(&args.url, &payload).await?;
            for key in ["status", "reason", "agentId", "runId"] {
                if let Some(value) = answer.get(key) {
                    row[key] = value.clone();
                }
            }
        }
        if args.location.json {
            json::print(&row)?;
        } else {
            let words =
                ["name", "status", "file", "agentId", "reason"].map(|key| row[key].as_str());
            output::print(output::one_line(
                &words.into_iter().flatten().collect::<Vec<_>>().join("  "),
            ))?;
        }
    }
    Ok(Exit::Finished)
}

fn save(payload: &Payload, dir: &Path, file: &Path, secrets: &Secrets) -> Result<()> {
    let text = format!("{:#}\n", payload.json);
    fs::create_dir_all(dir).and_then(|()| fs::write(file, &*secrets.redact(&text))).map_err(
        |error| Failure::new(Exit::Failed, format!("cannot write {}: {error}", file.display())),
    )
}

impl From<ChannelError> for Failure {
    fn from(error: ChannelError) -> Self {
        let exit = match error {
            ChannelError::Settings(_) => Exit::Usage,
            ChannelError::Unavailable(_) => Exit::Suspended,
            _ => Exit::Failed,
        };
        Self::new(exit, error)
    }
}
