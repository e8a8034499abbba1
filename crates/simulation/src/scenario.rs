//! Everything that a seed decides: the models' replies, the tools' results and people's answers.

use abide_runner::guards::Decision;
use fastrand::Rng;

const MAX_DEPTH: usize = 4;
/// Enough identical failures for the model to be told, for the tree to be suspended, and one more.
const LOOP_TURNS: usize = 7;

/// Identifies a call by its script, its turn in the script, and its position in the turn.
pub(crate) type Place = (usize, usize, usize);

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) seed: u64,
    /// One script for each run. A run's prompt is `#` followed by its script's index.
    pub(crate) scripts: Vec<Script>,
    /// The scripts of the root agent's runs.
    pub(crate) prompts: Vec<usize>,
    pub(crate) auto_review: bool,
    pub(crate) asks_when_interrupted: bool,
    pub(crate) has_checkpoints: bool,
    pub(crate) has_guard: bool,
    /// Whether the prompts come from events. If so, the first process limits steps or cost.
    pub(crate) has_origin: bool,
    /// Whether a toolset adds a tool while the runs are under way.
    pub(crate) has_late_tools: bool,
    /// Whether an MCP server has so many tools that they are loaded on demand.
    pub(crate) has_many_tools: bool,
    pub(crate) max_concurrency: usize,
    /// The provider rejects a request that has more messages than this.
    pub(crate) max_messages: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    pub(crate) turns: Vec<Turn>,
    /// Whether the provider rejects the request after the last turn, instead of answering.
    pub(crate) fails: bool,
}

#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) calls: Vec<Call>,
    /// Whether the reply's usage reports that the context is nearly full.
    pub(crate) fills_context: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) is_large: bool,
    pub(crate) reviewer_allows: bool,
    pub(crate) person_approves: bool,
    /// What the guard decides before the call, if it applies to the call.
    pub(crate) guard_decides: Option<Decision>,
    pub(crate) guard_adds_note: bool,
    pub(crate) ticks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Idempotent,
    Write,
    /// A write that needs approval.
    Guarded,
    /// A subagent with this script.
    Task(usize),
    /// A read that always has the same arguments and the same error.
    Stuck,
    /// A question for a person.
    Question,
    /// A change to the to-do list.
    Todo,
    /// A call to `load_tools`.
    Load,
}

/// A way in which the first attempt at a reply goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mishap {
    Empty,
    Refused,
    ContextFull,
    Incompatible,
    InvalidReasoning,
}

impl Kind {
    pub(crate) fn tool(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Idempotent => "idempotent",
            Self::Write => "write",
            Self::Guarded => "guarded",
            Self::Task(_) => "task",
            Self::Stuck => "stuck",
            Self::Question => "ask_user",
            Self::Todo => "todo",
            Self::Load => "load_tools",
        }
    }

    pub(crate) fn has_effect(self) -> bool {
        self == Self::Idempotent || self.is_write()
    }

    pub(crate) fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::Guarded)
    }
}

impl Scenario {
    /// Returns the number of events between snapshots, if the scenario has any. Its journal is too
    /// short to get them otherwise.
    pub(crate) fn snapshot_interval(&self) -> Option<u64> {
        (self.seed % 3 == 1).then_some(4 + self.seed % 7)
    }

    pub(crate) fn new(seed: u64, max_agents: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut scenario = Self {
            seed,
            scripts: Vec::new(),
            prompts: Vec::new(),
            auto_review: rng.u8(..3) == 0,
            asks_when_interrupted: rng.u8(..3) == 0,
            has_checkpoints: rng.bool(),
            has_guard: seed % 4 == 1 || seed % 4 == 2,
            has_origin: seed % 2 == 1,
            has_late_tools: seed.is_multiple_of(3),
            has_many_tools: seed % 5 >= 3,
            max_concurrency: [1, 2, 32][rng.usize(..3)],
            max_messages: [5, usize::MAX, usize::MAX][rng.usize(..3)],
        };
        for _ in 0..rng.usize(1..=2) {
            let end = scenario.scripts.len() + max_agents;
            let prompt = scenario.add_script(&mut rng, 0, end);
            scenario.prompts.push(prompt);
        }
        if scenario.has_guard {
            let turns = scenario.scripts.iter_mut().flat_map(|script| &mut script.turns);
            let calls = turns.flat_map(|turn| &mut turn.calls);
            for call in calls.filter(|call| !matches!(call.kind, Kind::Task(_))) {
                use Decision::{Ask, Deny, Failed, Pass};
                call.guard_decides = [Pass, Pass, Ask, Failed, Deny].get(rng.usize(..8)).copied();
                call.guard_adds_note = rng.bool();
            }
        }
        if seed.is_multiple_of(4) || seed % 8 == 1 {
            let turns = scenario.scripts.iter_mut().flat_map(|script| &mut script.turns);
            let calls = turns.flat_map(|turn| &mut turn.calls);
            for call in calls.filter(|call| call.kind == Kind::Guarded && call.ticks < 2) {
                call.kind = Kind::Question;
                // The guard checks every prompt, so it sees every answer.
                (call.guard_decides, call.guard_adds_note) = (None, scenario.has_guard);
            }
        }
        // These calls do not name their places, so they cannot be reviewed or guarded.
        let is_unchecked = !scenario.auto_review && !scenario.has_guard;
        let call = |kind| Call {
            kind,
            is_large: false,
            reviewer_allows: true,
            person_approves: true,
            ticks: 0,
            guard_decides: None,
            guard_adds_note: false,
        };
        if scenario.has_many_tools && is_unchecked {
            scenario.scripts[0].turns[0].calls.extend([Kind::Todo, Kind::Load].map(call));
        }
        if seed.is_multiple_of(3) && is_unchecked {
            let turn = |_| Turn { calls: vec![call(Kind::Stuck)], fills_context: false };
            scenario.scripts[0].turns.splice(..0, (0..LOOP_TURNS).map(turn));
        }
        scenario
    }

    /// Returns what goes wrong in the first attempt at a script's reply, if anything does.
    pub(crate) fn mishap(&self, script: usize, reply: usize) -> Option<Mishap> {
        use Mishap::{ContextFull, Empty, Incompatible, InvalidReasoning, Refused};
        let mut rng = Rng::with_seed(self.seed ^ ((script * 100 + reply + 1) as u64) << 32);
        [Empty, Refused, ContextFull, Incompatible, InvalidReasoning].get(rng.usize(..16)).copied()
    }

    /// Adds a script, and scripts for its subagents, up to a total of `end` scripts.
    fn add_script(&mut self, rng: &mut Rng, depth: usize, end: usize) -> usize {
        let index = self.scripts.len();
        self.scripts.push(Script { turns: Vec::new(), fails: depth > 0 && rng.u8(..5) == 0 });
        for _ in 0..rng.usize(usize::from(depth == 0)..=3 - depth.min(1)) {
            let calls = (0..rng.usize(1..=3)).map(|_| self.random_call(rng, depth, end)).collect();
            self.scripts[index].turns.push(Turn { calls, fills_context: rng.u8(..8) == 0 });
        }
        index
    }

    fn random_call(&mut self, rng: &mut Rng, depth: usize, end: usize) -> Call {
        let kind = if depth < MAX_DEPTH && self.scripts.len() < end && rng.bool() {
            Kind::Task(self.add_script(rng, depth + 1, end))
        } else {
            use Kind::{Guarded, Idempotent, Read, Write};
            [Read, Read, Idempotent, Write, Write, Guarded][rng.usize(..6)]
        };
        Call {
            kind,
            is_large: rng.u8(..20) == 0,
            reviewer_allows: rng.u8(..4) > 0,
            person_approves: rng.u8(..3) > 0,
            guard_decides: None,
            guard_adds_note: false,
            // The longest exceeds the time that tools are given when a run is told to stop.
            ticks: [0, 0, 1, 2, 5, 200][rng.usize(..6)],
        }
    }

    pub(crate) fn call(&self, (script, turn, position): Place) -> Call {
        self.scripts[script].turns[turn].calls[position]
    }

    /// Returns whether the call needs a person's approval.
    pub(crate) fn is_held(&self, call: Call) -> bool {
        match call.kind {
            Kind::Task(_) => false,
            Kind::Guarded => true,
            _ if call.guard_decides > Some(Decision::Allow) => true,
            _ => self.auto_review && !call.reviewer_allows,
        }
    }

    /// Returns whether the subagent with this script works in the background.
    pub(crate) fn is_background(&self, script: usize) -> bool {
        !self.seed.is_multiple_of(3) && (self.seed + script as u64).is_multiple_of(2)
    }

    /// Returns whether the run of this script has an output schema.
    pub(crate) fn has_schema(&self, script: usize) -> bool {
        // The schema and a rejected answer need room in the conversation.
        self.max_messages == usize::MAX
            && self.prompts.contains(&script)
            && (self.seed / 2 + script as u64).is_multiple_of(2)
    }

    /// Returns the output of a tool's call that succeeds.
    pub(crate) fn output(&self, place: Place) -> String {
        format!("{place:?}").repeat(if self.call(place).is_large { 8_000 } else { 1 })
    }
}

/// Returns a marker for a script and its number of replies. A marker is the text of a reply, and
/// the first line of a summary.
pub(crate) fn mark(script: usize, replies: usize) -> String {
    format!("@{script}/{replies}")
}

/// Returns the last [`mark`] in a transcript. A prompt counts as a mark with no replies.
pub(crate) fn last_mark(transcript: &str) -> Option<(usize, usize)> {
    transcript.lines().rev().find_map(|line| {
        if let Some(script) = line.strip_prefix("User: #") {
            return Some((script.parse().ok()?, 0));
        }
        let (script, replies) =
            line.trim_start_matches("Agent: ").strip_prefix('@')?.split_once('/')?;
        Some((script.parse().ok()?, replies.parse().ok()?))
    })
}
