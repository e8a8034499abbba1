//! Automations, which run a prompt for each tick of a schedule or each item that a plugin finds.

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

/// The origin kind of the runs that automations start.
const KIND: &str = "automation";
/// The template fields that are available to every prompt.
const COMMON_FIELDS: [&str; 2] = ["automation", "repository"];
/// The additional template field that is available to a schedule's prompt.
const TICK_FIELD: &str = "scheduled_for";

/// A project's automations.
///
/// # Examples
///
/// ```no_run
/// use abide_store_api::Timestamp;
/// use abide_triggers::{Automations, Mode};
///
/// # async fn poll(project: abide_project::Project, options: abide_runner::AgentOptions) {
/// let automations = Automations::new(&project, &options).expect("invalid automations");
/// for round in automations.poll(Timestamp::now(), Mode::Queue).await {
///     println!("{} queued {} runs", round.automation, round.found.len());
/// }
/// # }
/// ```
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
    Plugin(PluginTrigger),
}

struct PluginTrigger {
    alias: String,
    name: String,
    parameters: Map<String, Value>,
}

impl Automations {
    /// Prepares the automations of `project` without running anything.
    ///
    /// `options` supplies the store, the project's name, the workspace, the secrets and the
    /// sandbox.
    ///
    /// # Errors
    ///
    /// Returns a problem for each automation whose schedule or prompt template is invalid.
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

    /// Asks each plugin to validate its automations' parameters, and checks the prompts against the
    /// fields that the plugin provides. Returns the problems found. Nothing is polled.
    pub async fn validate(&self) -> Vec<Problem> {
        let checks = self.0.iter().map(async |automation| {
            let messages =
                automation.validate().await.unwrap_or_else(|error| vec![error.to_string()]);
            let Automation { id, settings, .. } = &**automation;
            messages.iter().map(|message| problem(id, settings, message)).collect::<Vec<_>>()
        });
        join_all(checks).await.concat()
    }

    /// Registers the automations in `sources`, so that workers can run what they queue.
    pub fn add_to(&self, sources: &mut Sources) {
        self.0.iter().for_each(|it| sources.insert(KIND, &it.id, it.clone()));
    }

    /// Polls each plugin once and fires each schedule that is due at `now`, all concurrently.
    ///
    /// The rounds are sorted by automation id. Failures are reported in [`Round::errors`].
    pub async fn poll(&self, now: Timestamp, mode: Mode) -> Vec<Round> {
        let mut rounds: Vec<_> = self.rounds(now, mode).collect().await;
        rounds.sort_by(|a, b| a.automation.cmp(&b.automation));
        rounds
    }

    /// Like [`poll`](Self::poll), but yields each round as soon as it ends.
    pub fn rounds(&self, now: Timestamp, mode: Mode) -> impl Stream<Item = Round> + Unpin {
        self.0.iter().map(|it| it.round(now, mode, 0)).collect::<FuturesUnordered<_>>()
    }

    /// Polls again for each automation whose round in `earlier` was stopped by a [full
    /// queue](AutomationError::is_full_queue).
    ///
    /// The items that an automation found in `earlier` count towards its batch size.
    pub async fn finish(&self, earlier: &[Round], now: Timestamp) -> Vec<Round> {
        let rounds = self.0.iter().filter_map(|automation| {
            let own = earlier.iter().filter(|round| round.automation == automation.id);
            let already_found = own.clone().map(|round| round.found.len()).sum();
            let hit_full_queue = own.flat_map(|it| &it.errors).any(AutomationError::is_full_queue);
            hit_full_queue.then(|| automation.round(now, Mode::Queue, already_found))
        });
        join_all(rounds).await
    }

    /// Polls plugins and fires schedules continuously, and passes each round to `report`.
    ///
    /// Each automation has its own timing. The future never completes, so drop it to stop.
    pub async fn watch(&self, report: impl Fn(Round) + Sync) {
        let watches = self.0.iter().map(async |automation| match &automation.trigger {
            Trigger::Schedule(schedule) => automation.watch_schedule(schedule, &report).await,
            Trigger::Plugin(plugin) => automation.watch_plugin(plugin, &report).await,
        });
        join_all(watches).await;
        std::future::pending().await
    }
}

fn trigger(settings: &triggers::Automation) -> Result<Trigger, String> {
    let tick_fields = [&COMMON_FIELDS[..], &[TICK_FIELD]].concat();
    let (trigger, fields) = match settings.trigger.clone() {
        triggers::Trigger::Schedule(written) => {
            (Trigger::Schedule(Box::new(Schedule::parse(&written)?)), Some(&tick_fields[..]))
        }
        triggers::Trigger::Plugin { alias, name, parameters, .. } => {
            (Trigger::Plugin(PluginTrigger { alias, name, parameters }), None)
        }
        _ => return Err("this type of trigger needs a newer abide-triggers".to_owned()),
    };
    template::check(&settings.prompt, fields).map_err(|error| error.to_string())?;
    Ok(trigger)
}

fn problem(id: &str, settings: &triggers::Automation, message: &str) -> Problem {
    let message = format!("automation {id}: {message}");
    Problem::new(Severity::Error, "abide.toml", Some(settings.line), message)
}

impl Automation {
    async fn round(&self, now: Timestamp, mode: Mode, already_found: usize) -> Round {
        match &self.trigger {
            Trigger::Schedule(schedule) => self.tick(schedule, now, mode).await,
            Trigger::Plugin(plugin) => self.poll(plugin, mode, already_found).await,
        }
    }

    async fn validate(&self) -> Result<Vec<String>, AutomationError> {
        let Trigger::Plugin(PluginTrigger { alias, name, parameters }) = &self.trigger else {
            return Ok(Vec::new());
        };
        let mut session = Session::open(&self.context, alias).await?;
        let offered = session.describe().await?;
        let Some(trigger) = offered.iter().find(|it| it.name == *name) else {
            let names: Vec<_> = offered.iter().map(|it| it.name.as_str()).collect();
            let names = names.join(", ");
            return Ok(vec![format!("plugin {alias} has no trigger `{name}`; it has {names}")]);
        };
        let parameter_error =
            session.validate(name, parameters).await.err().map(|it| it.to_string());
        session.close().await;
        let fields: Vec<_> =
            trigger.fields.iter().map(String::as_str).chain(COMMON_FIELDS).collect();
        let fields = (!trigger.fields.is_empty()).then_some(&fields[..]);
        let template_error =
            template::check(&self.settings.prompt, fields).err().map(|it| it.to_string());
        Ok(parameter_error.into_iter().chain(template_error).collect())
    }

    fn intake(&self) -> Intake {
        let mut options = self.options.clone();
        if matches!(self.trigger, Trigger::Plugin(_)) {
            // The queue had room before the poll. A plugin may return an item only once, so the
            // item must be accepted even if the queue has filled since.
            options.capacity.max_queued_trees = None;
        }
        Intake::new(options)
    }

    fn repositories(&self) -> Repositories {
        Repositories(self.context.clone())
    }

    /// Creates an event with an empty prompt. Each event gets its own agent.
    fn event(&self, origin: Origin, trigger: &str, id: &str) -> Event {
        let key = format!("{}:{}:{trigger}:{id}", self.id, self.repository_name());
        Event::new(origin, key.clone(), key, "")
    }

    fn prompt(&self, fields: &[(&str, &str)]) -> Result<String, AutomationError> {
        let repository = self.repository_name();
        let common = COMMON_FIELDS.into_iter().zip([self.id.as_str(), &repository]);
        let fields: Vec<_> = common.chain(fields.iter().copied()).collect();
        Ok(template::render(&self.settings.prompt, &fields)?)
    }

    /// Returns the last two components of the remote, which do not depend on the transport. Returns
    /// the project's name if the automation has no repository.
    fn repository_name(&self) -> String {
        let Some(alias) = &self.settings.repository else { return self.options.project.clone() };
        let remote = self.context.settings.repositories[alias].remote.trim_end_matches('/');
        let parts: Vec<_> = remote.trim_end_matches(".git").rsplit(['/', ':']).take(2).collect();
        // Drop anything before an `@`, which is a user name and possibly a password.
        let parts = parts.iter().rev().filter_map(|part| part.rsplit('@').next());
        parts.collect::<Vec<_>>().join("/")
    }
}
