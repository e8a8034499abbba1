//! Random operations return the same results as they do on the in-memory store.
//!
//! Names come from small sets, so that operations often collide. No result depends on timing:
//! leases are long, and due times are far in the past or the future.

use fastrand::Rng;

use super::support::*;

const DEFAULT_STEPS: u64 = 600;
const TREES: [&str; 3] = ["t", "T", ""];
const LABELS: [&str; 3] = ["x", "X", "x\0"];

pub(super) async fn random_operations_match_the_in_memory_store(stores: &Stores) -> Result<()> {
    let seed = setting("ABIDE_CONFORMANCE_SEED").unwrap_or_else(|| fastrand::u64(..));
    let steps = setting("ABIDE_CONFORMANCE_STEPS").unwrap_or(DEFAULT_STEPS);
    println!("to replay: ABIDE_CONFORMANCE_SEED={seed} ABIDE_CONFORMANCE_STEPS={steps}");

    let model = Handle::new(MemoryLocalAgentStore::new());
    let mut handles = vec![stores.open().await, stores.open().await];
    let mut script = Script { rng: Rng::with_seed(seed), leases: vec![], retriable: vec![] };
    for step in 1..=steps {
        let operation = script.operation(&model.snapshot().await?);
        let expected = outcome_of(operation.perform(&model).await);
        let answer = outcome_of(operation.perform(&handles[script.rng.usize(..2)]).await);
        assert_eq!(answer, expected, "step {step}: {operation:?}");
        script.remember(operation, expected);

        if step % 50 == 0 || step == steps {
            let closed = handles.remove(0);
            handles.push(stores.reopen(closed).await);
            for store in &handles {
                assert_eq!(store.snapshot().await?, model.snapshot().await?, "after step {step}");
            }
        }
    }
    Ok(())
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[derive(Clone, Debug)]
enum Operation {
    Commit(Commit),
    Claim(Claim),
    Renew(Lease),
    Release(Lease),
    Agents(AgentQuery),
    Runs(RunQuery),
    Events(EventQuery),
}

#[derive(Debug, PartialEq)]
enum Answer {
    Done,
    Receipt(Receipt),
    Claimed(Claimed),
    Agents(Page<Stored<AgentRecord>>),
    Runs(Page<Stored<RunRecord>>),
    Events(Page<Event>),
}

impl Operation {
    async fn perform(&self, store: &Handle) -> Result<Answer> {
        Ok(match self.clone() {
            Self::Commit(commit) => Answer::Receipt(store.commit(commit).await?),
            Self::Claim(claim) => Answer::Claimed(match store.claim(claim).await? {
                Claimed::Held(holder) => Claimed::Held(Holder { expires_at: None, ..holder }),
                claimed => claimed,
            }),
            Self::Renew(lease) => store.renew(&lease).await.map(|()| Answer::Done)?,
            Self::Release(lease) => store.release(&lease).await.map(|()| Answer::Done)?,
            Self::Agents(query) => Answer::Agents(store.agents(query).await?),
            Self::Runs(query) => Answer::Runs(store.runs(query).await?),
            Self::Events(query) => Answer::Events(store.events(query).await?),
        })
    }
}

/// Generates random operations, most of which are valid in the store's current state.
struct Script {
    rng: Rng,
    /// The most recent leases, including any that have ended.
    leases: Vec<Lease>,
    /// The applied commits that every store must still recognise.
    retriable: Vec<Commit>,
}

impl Script {
    fn operation(&mut self, state: &Snapshot) -> Operation {
        let tree = self.pick(&TREES);
        let lease = self.rng.choice(&self.leases).cloned();
        let retry = self.rng.choice(&self.retriable).cloned();
        let limit = self.maybe(|it| it.rng.usize(..4));
        match (self.rng.u8(..20), lease, retry) {
            (0, Some(lease), _) => Operation::Renew(lease),
            (1, Some(lease), _) => Operation::Release(lease),
            (2, _, Some(commit)) => Operation::Commit(commit),
            (3, ..) => Operation::Claim(self.timed(claim(tree, "by name"))),
            (4, ..) => {
                let queue = self.pick(&LABELS);
                Operation::Claim(self.timed(claim_next(queue)))
            }
            (5, ..) => Operation::Agents(AgentQuery {
                tree: self.maybe(|_| tree.into()),
                project: self.maybe(Self::label),
                statuses: self.maybe(Self::label).into_iter().collect(),
                after: self.maybe(|it| (Timestamp(it.rng.i64(-1..2)), it.id(tree).as_str().into())),
                limit,
                ..AgentQuery::default()
            }),
            (6, ..) => Operation::Runs(RunQuery {
                id: None,
                tree: self.maybe(|_| tree.into()),
                agent: self.maybe(|it| it.id(tree).into()),
                after: self.maybe(|it| (it.rng.i64(-1..2), it.id(tree).into())),
                limit,
            }),
            (7, ..) => {
                let ranges = [
                    EventRange::After(Seq(self.rng.u64(..9))),
                    EventRange::Run(self.id(tree).into(), self.rng.u64(..3)),
                    EventRange::Key(self.id(tree).into(), self.label()),
                ];
                Operation::Events(EventQuery {
                    tree: tree.into(),
                    range: self.pick(&ranges),
                    limit,
                })
            }
            (8, ..) => {
                let changes = (0..self.rng.u8(..3)).map(|_| EntryChange {
                    namespace: self.label(),
                    key: self.label(),
                    value: self.maybe(Self::json),
                    expect: self.expect(state.entries.first().map(|entry| entry.version)),
                });
                Operation::Commit(EntryCommit::new(changes).into())
            }
            _ => Operation::Commit(self.tree_commit(tree, state).into()),
        }
    }

    fn tree_commit(&mut self, tree: &str, state: &Snapshot) -> TreeCommit {
        let head = state.trees.iter().find(|head| head.id.as_str() == tree);
        let changes = match (head, self.rng.u8(..40)) {
            (_, 0) => vec![DeleteTree],
            (None, 4..) => vec![PutAgent(root(tree), Absent), PutRun(run(tree, tree), Any)],
            (_, kind) => {
                let revision = head.map(|head| head.revision);
                (0..self.rng.u8(1..4)).map(|_| self.change(tree, revision, kind < 7)).collect()
            }
        };
        let last_seq = head.map_or(0, |head| head.last_seq.0);
        let lease = self.leases.iter().rfind(|lease| lease.tree.as_str() == tree);
        TreeCommit {
            fence: lease.map(|lease| lease.fence).filter(|_| self.rng.u8(..3) == 0),
            after: self.maybe(|it| Seq(last_seq + u64::from(it.rng.u8(..10) == 0))),
            skip: self.pick(&[0, 0, 0, 0, 0, 3]),
            ..commit(tree, changes)
        }
    }

    fn change(&mut self, tree: &str, revision: Option<Revision>, deletes: bool) -> Change {
        let (id, expect) = (self.id(tree), self.expect(revision));
        match (self.rng.u8(..12), deletes) {
            (0, _) => SetQueue(self.maybe(Self::label)),
            (1, _) => SetDue(self.pick(&[None, Some(1), Some(2), Some(i64::MAX)]).map(Timestamp)),
            (2, _) => DeleteBlob(self.label().into()),
            (3, _) => PutBlob(self.label().into(), self.label().into(), expect),
            (4..7, true) => DeleteAgent(id.into(), expect),
            (7..9, true) => DeleteRun(id.into(), expect),
            (_, true) => DeleteEvents(id.into()),
            (4..6, false) => {
                let agent = AgentRecord {
                    parent: (id != tree).then(|| self.id(tree).into()),
                    project: self.label(),
                    status: self.label(),
                    updated_at: Timestamp(self.rng.i64(-1..2)),
                    body: self.json(),
                    ..root(&id)
                };
                PutAgent(agent, expect)
            }
            (6..8, false) => {
                let (turn, body) = (self.rng.i64(-1..2), self.json());
                PutRun(RunRecord { turn, body, ..run(&id, &self.id(tree)) }, expect)
            }
            (_, false) => {
                let key = self.maybe(Self::label);
                Append(NewEvent { key, payload: self.json(), ..event(&id) })
            }
        }
    }

    fn remember(&mut self, operation: Operation, answer: Result<Answer, Refusal>) {
        match (operation, answer) {
            (_, Ok(Answer::Claimed(Claimed::Granted(lease)))) => {
                self.leases.drain(..self.leases.len().saturating_sub(3));
                self.leases.push(lease);
            }
            (Operation::Commit(Commit::Tree(new)), Ok(_)) => {
                let displaces = |old: &TreeCommit| {
                    old.tree == new.tree
                        && (new.deletes_tree() || new.guards_itself() && old.guards_itself())
                };
                self.retriable.retain(|old| !matches!(old, Commit::Tree(old) if displaces(old)));
                self.retriable.extend((!new.deletes_tree()).then(|| new.into()));
            }
            (Operation::Commit(entries), Ok(_)) => self.retriable.push(entries),
            _ => {}
        }
    }

    /// Returns an agent or run id, usually one that only `tree` uses.
    fn id(&mut self, tree: &str) -> String {
        match self.rng.u8(..12) {
            0 => self.pick(&TREES).into(),
            1 => "contested".into(),
            2..6 => format!("{tree}/{}", self.rng.u8(..2)),
            _ => tree.into(),
        }
    }

    fn expect(&mut self, near: Option<Revision>) -> Expect {
        let version = Revision(near.unwrap_or_default().0.saturating_sub(self.rng.u64(..2)));
        match self.rng.u8(..10) {
            0 => Absent,
            1 => Present,
            2 => Version(version),
            _ => Any,
        }
    }

    fn timed(&mut self, claim: Claim) -> Claim {
        Claim { tenure: Tenure::Timed, fence: Fence(self.rng.u64(..)), ..claim }
    }

    fn label(&mut self) -> String {
        self.pick(&LABELS).into()
    }

    fn json(&mut self) -> Json {
        json(format!("[{}{}]", self.rng.u16(..), self.pick(&["", " ", "\n"])))
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.rng.bool().then(|| make(self))
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }
}
