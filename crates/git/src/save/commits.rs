//! Saves the commits at `HEAD` and on the branches that the agent created or moved.

use std::collections::{BTreeSet, HashMap};

use super::{
    files::{Files, TOO_LARGE},
    refs::Refs,
    secrets::SECRET,
    stash::Stashes,
};
use crate::{
    error::Result,
    names::Oid,
    pack::Object,
    repo::Queries,
    stored::{
        changes::Changes,
        manifest::{Gap, Manifest},
        snapshot::Layer,
    },
    workspace::Workspace,
};

/// Remembers which commits are saved.
#[derive(Clone, Default)]
pub(super) struct Commits {
    /// The commits that a reader of the chain has.
    saved: BTreeSet<Oid>,
    /// The commits that cannot be saved, with the reasons, so that each is examined only once.
    refused: HashMap<Oid, String>,
    /// Whether each refused commit's history includes the agent's own work.
    is_agents: HashMap<Oid, bool>,
    stashes: Stashes,
}

/// The parts of a checkpoint that new commits add to.
pub(super) struct Additions<'a> {
    pub(super) manifest: &'a mut Manifest,
    pub(super) changes: &'a mut Changes,
    pub(super) objects: &'a mut Vec<Object>,
    pub(super) gaps: &'a mut Vec<Gap>,
}

impl Commits {
    pub(super) fn new(chain: &[Manifest]) -> Self {
        let tips = chain.iter().flat_map(|it| it.head.iter().chain(it.branches.values()));
        Self { saved: tips.cloned().collect(), ..Self::default() }
    }

    /// Sets the manifest's head and branches, and adds whatever a reader needs to have them.
    pub(super) fn save(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        refs: &Refs,
        to: &mut Additions<'_>,
    ) -> Result<()> {
        if to.manifest.starts_chain {
            self.saved.clear();
        }
        let earlier = to.manifest.head.take();
        let problem = match &refs.head.commit {
            Some(head) => {
                let what = format!("the commits up to {}", head.short());
                self.add_or_gap(workspace, files, refs, (head, what), to)?
            }
            None if earlier.is_some() && refs.head.branch == to.manifest.home => {
                Some(Gap::new("any new commits", "git finds none on the branch", false))
            }
            None => None,
        };
        to.manifest.head = match (&problem, earlier) {
            (None, _) => refs.head.commit.clone(),
            (_, Some(earlier)) if self.saved.contains(&earlier) => Some(earlier),
            (_, Some(earlier))
                if workspace.repo.git.has_commit(&earlier)?
                    && self.add(workspace, files, &earlier, to)?.is_none() =>
            {
                Some(earlier)
            }
            _ => to.manifest.base.clone(),
        };
        to.gaps.extend(problem);

        to.manifest.branches.clear();
        for (branch, tip) in &refs.branches {
            let is_current = refs.head.branch.as_ref() == Some(branch);
            // In another checkout, the commits at home belong on that checkout's own branch.
            if is_current && refs.head.branch == to.manifest.home {
                continue;
            }
            let what = files.secrets.redact(&format!("the branch {:?}", branch.0));
            let problem = match files.secrets.finds_secret(workspace, branch.0.as_bytes()) {
                true => Some(Gap::new(what, "its name contains a secret", true).with_state(tip)),
                false => self.add_or_gap(workspace, files, refs, (tip, what), to)?,
            };
            match problem {
                None => _ = to.manifest.branches.insert(branch.clone(), tip.clone()),
                // The commits of the current branch were saved or reported with `HEAD`.
                Some(_) if is_current => {}
                Some(gap) => to.gaps.push(gap),
            }
        }
        // An entry can contain the user's untracked files, which must not be stored.
        for entry in refs.stashes() {
            let what = format!("the stash entry {}", entry.short());
            let is_essential = self.stashes.has_unsaved_work(workspace, files, entry)?;
            to.gaps.push(Gap::new(what, Gap::STASHED, is_essential).with_state(entry));
        }
        Ok(())
    }

    /// Adds `tip`, or returns a gap that calls it `what`.
    fn add_or_gap(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        refs: &Refs,
        (tip, what): (&Oid, String),
        to: &mut Additions<'_>,
    ) -> Result<Option<Gap>> {
        let Some(why) = self.add(workspace, files, tip, to)? else { return Ok(None) };
        let is_agents = match self.is_agents.get(tip) {
            Some(is_agents) => *is_agents,
            None => refs.has_agents_commits(workspace, tip, to.manifest.base.as_ref())?,
        };
        self.is_agents.insert(tip.clone(), is_agents);
        Ok(Some(Gap::new(what, why, is_agents).with_state(tip)))
    }

    /// Adds the objects of `tip` that a reader lacks, or returns why they cannot be saved.
    fn add(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        tip: &Oid,
        to: &mut Additions<'_>,
    ) -> Result<Option<String>> {
        if self.saved.contains(tip) || to.manifest.base.as_ref() == Some(tip) {
            return Ok(None);
        }
        if let Some(why) = self.refused.get(tip) {
            return Ok(Some(why.clone()));
        }
        let scratch = &workspace.scratch;
        let objects = scratch.objects_of(tip, self.saved.iter().chain(&to.manifest.base))?;
        let (in_snapshot, objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| {
            let entry = files.snapshot.get(Layer::Files, &object.path).entry();
            entry.is_some_and(|entry| entry.oid == object.oid)
        });
        let earlier_bytes =
            if to.objects.is_empty() { 0 } else { scratch.total_bytes(to.objects)? };
        let problem = if earlier_bytes + scratch.total_bytes(&objects)? > files.max_bytes {
            Some(TOO_LARGE.to_owned())
        } else {
            let contents = scratch.read(objects.iter().map(|object| &object.oid))?;
            let mut problem = None;
            for Object { oid, path } in &objects {
                let why = match files.secrets.finds_secret(workspace, &contents[oid]) {
                    true => Some(SECRET),
                    false => files.withhold_object(workspace, (path, oid), &contents[oid])?,
                };
                let Some(why) = why else { continue };
                problem = Some(match path.0.is_empty() {
                    true => "a message or a file's name contains a secret".to_owned(),
                    false => files.secrets.redact(&format!("they change {path}, and {why}")),
                });
                break;
            }
            problem
        };
        if let Some(why) = &problem {
            self.refused.insert(tip.clone(), why.clone());
            return Ok(problem);
        }
        in_snapshot.into_iter().for_each(|object| to.changes.mark_committed(object.path));
        to.objects.extend(objects);
        self.saved.insert(tip.clone());
        Ok(None)
    }
}
