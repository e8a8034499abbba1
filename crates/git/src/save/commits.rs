//! Saves the commits at `HEAD` and on the branches that the agent created.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::files::{Files, TOO_LARGE};
use crate::{
    error::{Result, garbled},
    names::{Branch, Oid},
    pack::Object,
    repo::{Head, Queries},
    stored::{
        changes::Changes,
        manifest::{Gap, Manifest},
        snapshot::Layer,
    },
    workspace::Workspace,
};

/// The commits and branches of the workspace's repository.
#[derive(Default)]
pub(super) struct Commits {
    /// What was checked out at the last scan.
    pub(super) head: Head,
    /// The branches that the agent created, with their tips at the last scan.
    branches: BTreeMap<Branch, Oid>,
    /// The other branches, which is `None` before the first scan.
    others: Option<BTreeSet<Branch>>,
    /// The commits that a reader of the chain has.
    saved: BTreeSet<Oid>,
    /// The commits that cannot be saved, with the reasons, so that each is examined only once.
    refused: HashMap<Oid, &'static str>,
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
        let branches = chain.last().map(|last| last.branches.clone()).unwrap_or_default();
        Self { saved: tips.cloned().collect(), branches, ..Self::default() }
    }

    /// Reads the branches. New ones are the agent's if `is_agents_turn`.
    pub(super) fn scan(
        &mut self,
        workspace: &Workspace,
        head: Head,
        is_agents_turn: bool,
    ) -> Result<()> {
        let format = "--format=%(objectname) %(refname:lstrip=2) %(HEAD)%(worktreepath)";
        let listed = workspace.repo.git.call(&["for-each-ref", format, "refs/heads"]).run()?;
        let (mut branches, mut others) = (BTreeMap::new(), BTreeSet::new());
        for line in String::from_utf8_lossy(&listed).lines() {
            let [tip, name, checkout] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return Err(garbled("for-each-ref"));
            };
            let branch = Branch(name.to_owned());
            // Linked worktrees share their branches, and another agent may be working in one.
            let is_elsewhere = checkout.starts_with(" /");
            let is_new = match &self.others {
                Some(others) => !others.contains(&branch) && !is_elsewhere,
                None => false,
            };
            if self.branches.contains_key(&branch) || is_new && is_agents_turn {
                let tip = Oid::parse(tip.as_bytes()).ok_or_else(|| garbled("for-each-ref"))?;
                branches.insert(branch, tip);
            } else {
                others.insert(branch);
            }
        }
        (self.head, self.branches, self.others) = (head, branches, Some(others));
        Ok(())
    }

    /// Sets the manifest's head and branches, and adds whatever a reader needs to have them.
    pub(super) fn save(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        to: &mut Additions<'_>,
    ) -> Result<()> {
        if to.manifest.starts_chain {
            self.saved.clear();
        }
        let earlier = to.manifest.head.take();
        let problem = match self.head.commit.clone() {
            Some(head) => self
                .add(workspace, files, &head, to)?
                .map(|why| Gap::new(format!("the commits up to {}", head.short()), why, false)),
            None if earlier.is_some() && self.head.branch == to.manifest.home => {
                Some(Gap::new("any new commits", "git finds none on the branch", false))
            }
            None => None,
        };
        to.manifest.head = match (&problem, earlier) {
            (None, _) => self.head.commit.clone(),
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
        for (branch, tip) in self.branches.clone() {
            let problem = match files.secrets.finds_secret(workspace, branch.0.as_bytes()) {
                true => Some("its name contains a secret"),
                false => self.add(workspace, files, &tip, to)?,
            };
            match problem {
                None => _ = to.manifest.branches.insert(branch, tip),
                // The files of the current branch are saved as uncommitted changes.
                Some(_) if self.head.branch.as_ref() == Some(&branch) => {}
                Some(why) => {
                    let what = files.secrets.redact(&format!("the branch {:?}", branch.0));
                    to.gaps.push(Gap::new(what, why, true));
                }
            }
        }
        Ok(())
    }

    /// Adds the objects of `tip` that a reader lacks, or returns why they cannot be saved.
    fn add(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        tip: &Oid,
        to: &mut Additions<'_>,
    ) -> Result<Option<&'static str>> {
        if self.saved.contains(tip) || to.manifest.base.as_ref() == Some(tip) {
            return Ok(None);
        }
        if let Some(why) = self.refused.get(tip) {
            return Ok(Some(why));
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
            Some(TOO_LARGE)
        } else {
            let contents = scratch.read(objects.iter().map(|object| &object.oid))?;
            let is_sensitive = |Object { oid, path }: &Object| {
                files.secrets.finds_secret(workspace, &contents[oid])
                    || files.withholds_blob(workspace, (path, oid), &contents[oid])
            };
            objects.iter().any(is_sensitive).then_some("one contains a secret")
        };
        if let Some(why) = problem {
            self.refused.insert(tip.clone(), why);
            return Ok(problem);
        }
        in_snapshot.into_iter().for_each(|object| to.changes.mark_committed(object.path));
        to.objects.extend(objects);
        self.saved.insert(tip.clone());
        Ok(None)
    }
}
