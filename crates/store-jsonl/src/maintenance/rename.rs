//! Assigns new ids to one side of a diverged tree.

use std::collections::HashMap;

use abide_store_api::{Json, limits::MAX_ID_BYTES};
use serde_json::Value;

use crate::{
    embed::{embed_json, unquote},
    layout::sha256_hex,
    tree::line::Line,
};

/// Maps the old ids of a side's agents and runs to new ones.
pub(super) struct Renames(HashMap<String, String>);

impl Renames {
    /// Derives the new ids. The same lines and `salt` produce the same ids on any machine.
    pub(super) fn derive(lines: &[Line<Json>], salt: &[u8]) -> Self {
        let salt = sha256_hex(salt);
        let agents = lines.iter().flat_map(|line| &line.agents).map(|agent| agent.id.as_str());
        let runs = lines.iter().flat_map(|line| &line.runs).map(|run| run.id.as_str());
        let rename = |old: &str| {
            let hash = sha256_hex(format!("{salt}{old}"));
            if is_hash_like(old) {
                return hash[..old.len()].to_owned();
            }
            format!("{}-{}", &old[..old.floor_char_boundary(MAX_ID_BYTES - 13)], &hash[..12])
        };
        Self(agents.chain(runs).map(|old| (old.to_owned(), rename(old))).collect())
    }

    pub(super) fn id<T: ToString + for<'a> From<&'a str>>(&self, id: &mut T) {
        if let Some(new) = self.0.get(&id.to_string()) {
            *id = T::from(new);
        }
    }

    pub(super) fn line(&self, line: &mut Line<Json>) -> serde_json::Result<()> {
        line.tree.iter_mut().for_each(|id| self.id(id));
        for agent in &mut line.agents {
            [&mut agent.id].into_iter().chain(&mut agent.parent).for_each(|id| self.id(id));
            self.embedded(&mut agent.body, &mut agent.body_text)?;
        }
        for run in &mut line.runs {
            self.id(&mut run.id);
            self.id(&mut run.agent);
            self.embedded(&mut run.body, &mut run.body_text)?;
        }
        for event in &mut line.events {
            self.id(&mut event.run);
            event.key.iter_mut().for_each(|key| self.id(key));
            self.embedded(&mut event.payload, &mut event.payload_text)?;
        }
        line.delete_agents.iter_mut().for_each(|id| self.id(id));
        line.delete_runs.iter_mut().chain(&mut line.delete_events).for_each(|id| self.id(id));
        Ok(())
    }

    fn embedded(
        &self,
        plain: &mut Option<Json>,
        quoted: &mut Option<Json>,
    ) -> serde_json::Result<()> {
        let json = match quoted {
            Some(quoted) => unquote(quoted.as_str())?,
            None => plain.take().unwrap_or_default(),
        };
        (*plain, *quoted) = embed_json(&Json::parse(self.strings(json.as_str()))?);
        Ok(())
    }

    /// Replaces each string in `json` that equals an old id, and preserves every other byte.
    fn strings(&self, json: &str) -> String {
        let (mut done, mut rest) = (String::with_capacity(json.len()), json);
        while let Some(start) = rest.find('"') {
            let (string, after) = rest[start..].split_at(string_len(&rest[start..]));
            let is_key = after.trim_start().starts_with(':');
            // An object key such as "run" can equal an id by coincidence, so a key is renamed only
            // if it looks like a hash.
            let old = serde_json::from_str::<String>(string).ok();
            let new =
                old.filter(|old| !is_key || is_hash_like(old)).and_then(|old| self.0.get(&old));
            done.push_str(&rest[..start]);
            match new {
                Some(new) => done.push_str(&Value::from(new.as_str()).to_string()),
                None => done.push_str(string),
            }
            rest = after;
        }
        done + rest
    }
}

fn is_hash_like(id: &str) -> bool {
    (12..=64).contains(&id.len())
        && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Returns the length, including quotes, of the JSON string at the start of `json`.
fn string_len(json: &str) -> usize {
    let mut is_escaped = true;
    let close = json.bytes().position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    });
    close.map_or(json.len(), |close| close + 1)
}
