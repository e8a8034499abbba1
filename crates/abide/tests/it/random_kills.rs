//! Random trees, run by a binary that is killed at random until they finish.
//!
//! `ABIDE_KILL_SEED` reproduces a failure's trees and planned kills, although timing still varies.
//! `ABIDE_KILL_TREES` sets how many trees are run on each store.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use fastrand::Rng;

use crate::support::*;

on_every_store!(random_trees_finish_through_random_kills);

#[test]
fn random_trees_finish_through_random_kills_over_http() {
    random_trees_finish_through_random_kills(Store::Remote);
}

/// A life is one process that works on the tree. From this life on, processes are not killed.
const LAST_LIFE: usize = 10;
const MAX_DEPTH: usize = 3;

/// Appends `LIFE LABEL CALL_ID` to the mark `effects`, may kill abide, and prints the life.
///
/// After a kill, the script keeps appending lines, so that the test notices if it is left running.
const EFFECT: &str = r#"echo "$LIFE $1 $ABIDE_CALL_ID" >>$MARKS/effects
if [ "$(grep -c "^$LIFE " $MARKS/effects)" = "$KILL_AT_EFFECT" ]; then
    kill -9 $RUNNER
    for _ in $(seq 500); do echo "$LIFE lingers -" >>$MARKS/effects; sleep 0.01; done
fi
echo $LIFE"#;

fn random_trees_finish_through_random_kills(store: Store) {
    let number = |name| env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let first = number("ABIDE_KILL_SEED").unwrap_or_else(|| fastrand::u64(..1 << 32));
    for seed in (first..).take(number("ABIDE_KILL_TREES").unwrap_or(2) as usize) {
        println!("ABIDE_KILL_SEED={seed}");
        let trial = Trial::run(store, seed);
        trial.check_journal();
        trial.check_requests();
        trial.check_effects();
    }
}

/// Returns the reply to `request`. Its shape depends only on the seed and the position in the tree.
///
/// Each call includes the request's number, to distinguish two replies for the same position.
fn reply(seed: u64, request: &Request) -> Action {
    let (path, turn) = tree_position(request);
    let mut hasher = DefaultHasher::new();
    (seed, path, turn).hash(&mut hasher);
    let mut rng = Rng::with_seed(hasher.finish());
    let depth = path.matches('/').count();
    let least_turns = if depth == 0 { 3 } else { 1 };
    if turn >= least_turns && (turn == 4 || rng.bool()) {
        return say(format!("answer of {}", request.prompt()));
    }
    let mut reply = Reply::new().thinking(format!("Reply {}.", request.number));
    for position in 0..rng.usize(1..=3) {
        let label = format!("{path}/{turn}.{position}@{}", request.number);
        reply = match rng.usize(..6) {
            0 | 1 if depth < MAX_DEPTH && rng.usize(..=depth) == 0 => {
                reply.call("task", json!({"subagent_type": "general", "prompt": label}))
            }
            2 => reply.call("idempotent", json!({"label": label})),
            3 => reply.call("look", json!({"label": label})),
            _ => reply.call("shell", json!({"command": format!("sh effect.sh {label}")})),
        };
    }
    reply.into()
}

/// Returns the agent's path from the root, and its turn.
fn tree_position(request: &Request) -> (&str, usize) {
    (request.prompt().split('@').next().unwrap(), request.turns)
}

/// Returns the life that sent `request`. Each life sends its number in an extra header.
fn life_of(request: &Request) -> usize {
    let life = |header: &String| header.split_once("life-")?.1.parse().ok();
    request.headers.values().find_map(life).unwrap()
}

/// How a life ends.
#[derive(Clone, Copy, Debug)]
enum Kill {
    AfterStart(Duration),
    AfterClaim(Duration),
    OnRequest(usize),
    FromEffect(usize),
    Never,
}

impl Kill {
    fn choose(life: usize, rng: &mut Rng) -> Self {
        match rng.usize(..10) {
            _ if life >= LAST_LIFE => Self::Never,
            _ if life == 1 => Self::OnRequest(rng.usize(1..=3)),
            0 => Self::AfterStart(Duration::from_micros(rng.u64(..60_000))),
            1..5 => Self::AfterClaim(Duration::from_micros(rng.u64(..80_000))),
            5..7 => Self::OnRequest(rng.usize(1..=4)),
            _ => Self::FromEffect(rng.usize(1..=4)),
        }
    }
}

/// The externally observed results of running one tree.
struct Trial {
    sandbox: Sandbox,
    /// Every event that any life printed.
    printed: Vec<Value>,
    result: Value,
}

impl Trial {
    fn run(store: Store, seed: u64) -> Self {
        let fatal_request = Arc::new(AtomicUsize::new(0));
        let fatal = fatal_request.clone();
        let mut sandbox = Sandbox::new(store, move |request| {
            let is_fatal = request.number == fatal.load(Ordering::SeqCst);
            if is_fatal { Action::Silence } else { reply(seed, request) }
        });
        let mut rng = Rng::with_seed(seed);
        sandbox.set("ABIDE_MODEL", rng.choice(Api::ALL).unwrap().model("test"));
        sandbox.write("effect.sh", EFFECT);
        let command = r#"sh effect.sh "$(cut -d'"' -f4)""#;
        sandbox.define_tool("idempotent", command, "effect = 'idempotent'");
        sandbox.define_tool("look", command, "effect = 'read'");

        let mut printed = Vec::new();
        for life in 0..LAST_LIFE + 3 {
            let kill = Kill::choose(life, &mut rng);
            let output = run_life(&sandbox, life, kill, &fatal_request);
            println!("life {life}, {kill:?}: {}", output.status);
            // A kill can truncate the last line.
            printed.extend(output.stdout.lines().filter_map(|line| line.parse::<Value>().ok()));
            printed.retain(|line| line["type"] != "result");
            match output.status.code() {
                Some(0) => return Self { sandbox, printed, result: output.result() },
                // Exit 75 follows repeated kills without progress, or a lease that expired on a
                // busy machine.
                None | Some(75) => {}
                Some(_) => panic!("{output}"),
            }
        }
        panic!("the tree does not finish, although it is left alone");
    }

    /// Checks that every printed event is stored, that the store is undamaged, and that each step
    /// is counted once.
    fn check_journal(&self) {
        let journal = self.sandbox.events(&self.sandbox.root_id());
        for event in &self.printed {
            assert!(journal.contains(event), "this was printed, and then lost: {event}");
        }
        self.sandbox.check_store().succeeds();
        let requests = self.sandbox.requests();
        let positions: BTreeSet<_> =
            requests.iter().map(|request| tree_position(request)).collect();
        assert_eq!(self.result["text"], "answer of root");
        assert_eq!(self.result["steps"], positions.len());
        assert_eq!(of_type(&journal, "modelReplied").len(), positions.len());
    }

    /// Checks that a request is repeated only by a later process, unchanged, and before any request
    /// that depends on its reply.
    fn check_requests(&self) {
        let mut requests = self.sandbox.requests();
        requests.sort_by_key(|request| (life_of(request), request.number));
        let mut latest: BTreeMap<&str, &Request> = BTreeMap::new();
        let mut answered = BTreeSet::new();
        for request in &requests {
            let (path, turn) = tree_position(request);
            assert!(
                !answered.contains(request.prompt()),
                "a finished agent continued: {request:?}"
            );
            match latest.insert(path, request) {
                Some(before) if before.turns == turn => {
                    assert!(before.body == request.body, "it changed:\n{before:?}\n{request:?}");
                    assert!(life_of(before) < life_of(request), "one process sent it twice");
                }
                Some(before) => {
                    assert_eq!(before.turns + 1, turn, "{path} did not resume where it stopped");
                    assert!(request.results.starts_with(&before.results), "a result changed");
                }
                None => assert_eq!(turn, 0),
            }
            for result in request.results.iter().filter(|result| result.name == "task") {
                let prompt = result.input["prompt"].as_str().unwrap();
                assert_eq!(result.output, format!("answer of {prompt}"));
                answered.insert(prompt);
            }
        }
    }

    /// Checks that every effect was reported to the model accurately, and that owners never
    /// overlap.
    fn check_effects(&self) {
        let lines = self.sandbox.marks("effects");
        let mut attempts: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
        let mut latest_life = 0;
        for line in &lines {
            let [life, label, id] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let number = life.parse().unwrap();
            assert!(latest_life <= number, "a dead owner's tool outlived a takeover: {lines:#?}");
            latest_life = number;
            attempts.entry(label).or_default().push((life, id));
        }
        attempts.remove("lingers");

        let requests = self.sandbox.requests();
        let results = requests.iter().flat_map(|request| &request.results);
        let reported: BTreeMap<_, _> = (results.filter(|result| result.name != "task"))
            .map(|result| {
                let argument = result.input.get("label").unwrap_or(&result.input["command"]);
                (argument.as_str().unwrap().rsplit(' ').next().unwrap(), result)
            })
            .collect();
        for (label, result) in reported {
            let attempts = attempts.remove(label).unwrap_or_default();
            assert!(attempts.iter().all(|(_, id)| *id == attempts[0].1), "{label} changed its id");
            if result.name == "shell" {
                assert!(attempts.len() <= 1, "the write {label} ran twice: {attempts:?}");
                if result.output.contains("outcome is unknown") {
                    continue;
                }
            }
            let last_life = attempts.last().map(|(life, _)| *life);
            assert_eq!(Some(result.output.trim()), last_life, "{label} ran after it had a result");
        }
        assert!(attempts.is_empty(), "calls ran for replies that were lost: {attempts:?}");
    }
}

/// Runs one process until it is killed according to `kill`, or exits.
fn run_life(sandbox: &Sandbox, life: usize, kill: Kill, fatal_request: &AtomicUsize) -> Output {
    let (request, effect) = match kill {
        Kill::OnRequest(nth) => (sandbox.requests().len() + nth, 0),
        Kill::FromEffect(nth) => (0, nth),
        _ => (0, 0),
    };
    fatal_request.store(request, Ordering::SeqCst);
    let header = format!("x-process: life-{life}");
    let mut process = sandbox
        .sh("export RUNNER=$$; exec $ABIDE run root --key k --json")
        .env("ANTHROPIC_CUSTOM_HEADERS", &header)
        .env("OPENAI_CUSTOM_HEADERS", &header)
        .env("LIFE", life.to_string())
        .env("KILL_AT_EFFECT", effect.to_string())
        .env("ABIDE_LEASE", if matches!(kill, Kill::Never) { "1m" } else { "1s" })
        .spawn();
    let mut wait_for = |condition: &dyn Fn(&Process) -> bool| {
        wait_until("the moment to kill", || condition(&process) || process.has_ended());
    };
    match kill {
        Kill::Never | Kill::FromEffect(_) => return process.wait(),
        Kill::OnRequest(_) => wait_for(&|_| sandbox.requests().len() >= request),
        Kill::AfterStart(delay) => thread::sleep(delay),
        Kill::AfterClaim(delay) => {
            wait_for(&|process| process.printed().contains("\"claimed\""));
            thread::sleep(delay);
        }
    }
    if !process.has_ended() {
        process.signal(Signal::KILL);
    }
    process.wait()
}
