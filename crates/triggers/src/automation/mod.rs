//! Automations: a prompt that is run for each tick of a schedule, or each item that a plugin finds.

mod errands;
mod polling;
mod round;
mod ticking;

use std::sync::Arc;

use abide_project::{Problem, Project, Severity, triggers};
use abide_runner::{AgentOptions, origin::Origin};
use abide_store_api::Timestamp;
use futures_util::{Stream, StreamExt, future::join_all, stream::FuturesUnordered};
use serde_json::{Map, Value};

pub use self::round::{AutomationError, Found, Mode, Round};
use crate::{
    Event, Intake, Repositories, Sources, context::TriggerContext, plugin::Session,
    schedule::Schedule, template,
};

/// The kind of an automation's origins.
const KIND: &str = "automation";
/// The fields that every prompt has.
const HOST_FIELDS: [&str; 2] = ["automation", "repository"];
/// The field that a schedule's prompts have too.
const TICK_FIELD: &str = "scheduled_for";

/// A project's automations.
#[derive(Clone)]
pub struct Automations(Vec<Arc<Automation>>);

struct Automation {
    id: String,
    settings: triggers::Automation,
    trigger: Trigger,
    context: Arc<TriggerContext>,
    options: AgentOptions,
}

enum Trigger {
    Schedule(Box<Schedule>),
    Plugin(Polled),
}

struct Polled {
    alias: String,
    name: String,
    parameters: Map<String, Value>,
}

impl Automations {
    /// Readies the automations of `project`, or gives all that is wrong with their schedules and
    /// their prompts' syntax. It runs nothing.
    ///
    /// Of the options, it uses the store, the project's name, the workspace and the secrets.
    pub fn new(project: &Project, options: &AgentOptions) -> Result<Self, Vec<Problem>> {
        let context = Arc::new(TriggerContext::new(project, &options.session("".into())));
        let (mut automations, mut problems) = (Vec::new(), Vec::new());
        for (id, settings) in &context.settings.automations {
            match trigger(settings) {
                Ok(trigger) => automations.push(Arc::new(Automation {
                    id: id.clone(),
                    settings: settings.clone(),
                    trigger,
                    context: context.clone(),
                    options: options.clone(),
                })),
                Err(message) => problems.push(problem(id, settings, &message)),
            }
        }
        if problems.is_empty() { Ok(Self(automations)) } else { Err(problems) }
    }

    /// Has each plugin check its automations' parameters, and checks their prompts against the
    /// fields that it gives. Nothing is polled.
    pub async fn validate(&self) -> Vec<Problem> {
        let checks = self.0.iter().map(async |automation| {
            let messages =
                automation.validate().await.unwrap_or_else(|error| vec![error.to_string()]);
            let Automation { id, settings, .. } = &**automation;
            messages.iter().map(|message| problem(id, settings, message)).collect::<Vec<_>>()
        });
        join_all(checks).await.concat()
    }

    /// Lets workers take up the runs that they start.
    pub fn add_to(&self, sources: &mut Sources) {
        self.0.iter().for_each(|it| sources.insert(KIND, &it.id, it.clone()));
    }

    /// Polls each plugin once, and fires each schedule that has ticked by `now`, all side by side.
    /// The rounds are in the order of their automations' ids.
    pub async fn poll(&self, now: Timestamp, mode: Mode) -> Vec<Round> {
        let mut rounds: Vec<_> = self.rounds(now, mode).collect().await;
        rounds.sort_by(|a, b| a.automation.cmp(&b.automation));
        rounds
    }

    /// As [`poll`](Self::poll), but gives each round as it ends.
    pub fn rounds(&self, now: Timestamp, mode: Mode) -> impl Stream<Item = Round> + Unpin {
        self.0.iter().map(|it| it.round(now, mode, 0)).collect::<FuturesUnordered<_>>()
    }

    /// Queues the rest for those of the `earlier` rounds that a
    /// [full queue](AutomationError::is_full_queue) cut short. All that an automation has found in
    /// them counts towards its batch.
    pub async fn finish(&self, earlier: &[Round], now: Timestamp) -> Vec<Round> {
        let rounds = self.0.iter().filter_map(|automation| {
            let own = earlier.iter().filter(|round| round.automation == automation.id);
            let taken = own.clone().map(|round| round.found.len()).sum();
            let is_cut_short = own.flat_map(|it| &it.errors).any(AutomationError::is_full_queue);
            is_cut_short.then(|| automation.round(now, Mode::Queue, taken))
        });
        join_all(rounds).await
    }

    /// Keeps polling and firing, each automation at its own pace, until it is dropped.
    pub async fn watch(&self, report: impl Fn(Round) + Sync) {
        let watches = self.0.iter().map(async |automation| match &automation.trigger {
            Trigger::Schedule(schedule) => automation.keep_ticking(schedule, &report).await,
            Trigger::Plugin(polled) => automation.keep_polling(polled, &report).await,
        });
        join_all(watches).await;
        std::future::pending().await
    }
}

fn trigger(settings: &triggers::Automation) -> Result<Trigger, String> {
    let tick_fields = [&HOST_FIELDS[..], &[TICK_FIELD]].concat();
    let (trigger, fields) = match settings.trigger.clone() {
        triggers::Trigger::Schedule(written) => {
            (Trigger::Schedule(Box::new(Schedule::parse(&written)?)), Some(&tick_fields[..]))
        }
        triggers::Trigger::Plugin { alias, name, parameters, .. } => {
            (Trigger::Plugin(Polled { alias, name, parameters }), None)
        }
        _ => return Err("its kind of trigger needs a newer abide-triggers".to_owned()),
    };
    template::check(&settings.prompt, fields).map_err(|error| error.to_string())?;
    Ok(trigger)
}

fn problem(id: &str, settings: &triggers::Automation, message: &str) -> Problem {
    let message = format!("automation {id}: {message}");
    Problem::new(Severity::Error, "abide.toml", Some(settings.line), message)
}

impl Automation {
    async fn round(&self, now: Timestamp, mode: Mode, taken: usize) -> Round {
        match &self.trigger {
            Trigger::Schedule(schedule) => self.tick(schedule, now, mode).await,
            Trigger::Plugin(polled) => self.poll(polled, mode, taken).await,
        }
    }

    async fn validate(&self) -> Result<Vec<String>, AutomationError> {
        let Trigger::Plugin(Polled { alias, name, parameters }) = &self.trigger else {
            return Ok(Vec::new());
        };
        let mut session = Session::open(&self.context, alias).await?;
        let offered = session.describe().await?;
        let Some(trigger) = offered.iter().find(|it| it.name == *name) else {
            let names: Vec<_> = offered.iter().map(|it| it.name.as_str()).collect();
            let names = names.join(", ");
            return Ok(vec![format!("plugin {alias} has no trigger `{name}`; it has {names}")]);
        };
        let refusal = session.validate(name, parameters).await.err().map(|it| it.to_string());
        session.close().await;
        let fields: Vec<_> = trigger.fields.iter().map(String::as_str).chain(HOST_FIELDS).collect();
        let fields = (!trigger.fields.is_empty()).then_some(&fields[..]);
        let misuse = template::check(&self.settings.prompt, fields).err().map(|it| it.to_string());
        Ok(refusal.into_iter().chain(misuse).collect())
    }

    fn intake(&self) -> Intake {
        let mut options = self.options.clone();
        if matches!(self.trigger, Trigger::Plugin(_)) {
            // There was room when the plugin was asked, and it may give an item only once.
            options.capacity.max_queued_trees = None;
        }
        Intake::new(options)
    }

    fn repositories(&self) -> Repositories {
        Repositories(self.context.clone())
    }

    /// An event with no prompt yet. Each has an agent of its own.
    fn event(&self, origin: Origin, trigger: &str, id: &str) -> Event {
        let key = format!("{}:{}:{trigger}:{id}", self.id, self.repository_name());
        Event::new(origin, key.clone(), key, "")
    }

    fn prompt(&self, fields: &[(&str, &str)]) -> Result<String, AutomationError> {
        let repository = self.repository_name();
        let ours = HOST_FIELDS.into_iter().zip([self.id.as_str(), &repository]);
        let fields: Vec<_> = ours.chain(fields.iter().copied()).collect();
        Ok(template::render(&self.settings.prompt, &fields)?)
    }

    /// The last two parts of its remote, which are the same however that is reached. With no
    /// repository, the project's name.
    fn repository_name(&self) -> String {
        let Some(alias) = &self.settings.repository else { return self.options.project.clone() };
        let remote = self.context.settings.repositories[alias].remote.trim_end_matches('/');
        let parts: Vec<_> = remote.trim_end_matches(".git").rsplit(['/', ':']).take(2).collect();
        // What is before a context is an account, and perhaps its password.
        let parts = parts.iter().rev().filter_map(|part| part.rsplit('@').next());
        parts.collect::<Vec<_>>().join("/")
    }
}
