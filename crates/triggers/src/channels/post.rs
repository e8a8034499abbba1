//! What is said back, and how it comes to be said once.
//!
//! Each part of a post carries a mark that derives from its errand. After any attempt that may have
//! got through, the service is asked for the marks that it has, and only the other parts are sent.

use std::{sync::Mutex, time::Duration};

use abide_runner::{
    Status, Suspension,
    origin::{Errand, ErrandError, News},
};
use abide_store_api::{AgentId, RunId};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    api::ApiError,
    delivery::{Place, Service},
};

/// How long one errand holds its worker. After that, the run waits in the queue for another go.
const TIME_LIMIT: Duration = Duration::from_secs(3 * 60);
/// The waits after failures that are not rate limits. They also let a request whose reply was lost
/// take effect before it is looked for.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];

pub(super) struct Post {
    /// The same at every attempt.
    pub(super) id: String,
    /// Whether a part may have got through unknown to this process.
    pub(super) is_repeat: bool,
    pub(super) text: String,
    pub(super) agent_id: AgentId,
    pub(super) run_id: RunId,
    /// How the run ended, or `held` or `suspended`.
    pub(super) status: &'static str,
    pub(super) approval_id: Option<String>,
    /// The marks of the parts that the service has told this process it has taken.
    taken: Mutex<Vec<String>>,
}

impl Post {
    /// What there is to say of `errand`'s news, if anything.
    pub(super) fn of(errand: Errand) -> Option<Self> {
        let Errand { call_id, is_repeat, agent_id, run_id, news, .. } = errand;
        let (status, approval_id, text) = match news {
            // The arguments are for whoever may approve, and a pull request may be public.
            News::Held { approval_id: id, hold, .. } => {
                let text = format!(
                    "A call to `{}` is waiting for approval. `abide approvals` shows it. Let it run \
                     with `abide approve {id}`, or refuse it with `abide deny {id}`.",
                    hold.tool
                );
                ("held", Some(id), text)
            }
            News::Stalled(Suspension { reason, .. }) => {
                let text = format!(
                    "The run is suspended: {reason}. Later messages wait behind it. Let it go on \
                     with `abide submit --resume {agent_id}`, or end it with `abide cancel {agent_id}`."
                );
                (Status::Suspended.as_str(), None, text)
            }
            News::Ended { status, answer, reason, .. } => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let text = match status {
                    Status::Finished if !answer.trim().is_empty() => answer,
                    Status::Finished => "The run finished, with nothing to say.".to_owned(),
                    Status::Cancelled => {
                        format!("The run was cancelled. See `abide show {agent_id}`.")
                    }
                    _ => format!("The run failed{reason}\n\nSee `abide show {agent_id}`."),
                };
                (status.as_str(), None, text)
            }
            _ => return None,
        };
        Some(Self {
            id: call_id.to_string(),
            is_repeat,
            text,
            agent_id,
            run_id,
            status,
            approval_id,
            taken: Mutex::default(),
        })
    }

    /// Those of `parts` whose marks are not among `posted`, each after its mark.
    pub(super) fn missing(&self, parts: Vec<String>, posted: &[String]) -> Vec<(String, String)> {
        let marked = (1..).map(|number| format!("{}.{number}", self.id)).zip(parts);
        let taken = self.taken.lock().unwrap_or_else(|it| it.into_inner());
        marked.filter(|(mark, _)| !posted.contains(mark) && !taken.contains(mark)).collect()
    }

    /// Keeps the part with this mark from being sent again, however late the service lists it.
    pub(super) fn note_taken(&self, mark: String) {
        self.taken.lock().unwrap_or_else(|it| it.into_inner()).push(mark);
    }
}

/// Sends one channel's posts, and keeps all of them to a rate limit that any has met.
#[derive(Default)]
pub(super) struct Courier {
    not_before: Mutex<Option<Instant>>,
}

impl Courier {
    pub(super) async fn deliver(
        &self,
        service: &dyn Service,
        place: &Place,
        mut post: Post,
    ) -> Result<(), ErrandError> {
        let (deadline, mut pauses) = (Instant::now() + TIME_LIMIT, PAUSES.into_iter());
        let mut pause = if post.is_repeat { PAUSES[0] } else { Duration::ZERO };
        loop {
            let start = self.not_before(Instant::now() + pause);
            if start >= deadline {
                let wait = start.saturating_duration_since(Instant::now());
                return Err(ErrandError::Unavailable(ApiError::Limited(wait).to_string()));
            }
            sleep_until(start).await;
            let Ok(result) = timeout_at(deadline, service.post(place, &post)).await else {
                return Err(ErrandError::Unavailable("posting is taking too long".to_owned()));
            };
            let Err(error) = result else { return Ok(()) };
            // A limit is a plain refusal, and reading would only meet it again.
            post.is_repeat |= !matches!(error, ApiError::Limited(_));
            pause = match error {
                ApiError::Limited(wait) => {
                    self.hold_off(Instant::now() + wait);
                    Duration::ZERO
                }
                _ if error.is_passing() => {
                    pauses.next().ok_or_else(|| ErrandError::Unavailable(error.to_string()))?
                }
                _ if error.is_mendable() => {
                    return Err(ErrandError::Unavailable(error.to_string()));
                }
                _ => return Err(ErrandError::Failed(error.to_string())),
            };
        }
    }

    fn not_before(&self, wanted: Instant) -> Instant {
        self.not_before
            .lock()
            .unwrap_or_else(|it| it.into_inner())
            .map_or(wanted, |it| it.max(wanted))
    }

    fn hold_off(&self, until: Instant) {
        let mut not_before = self.not_before.lock().unwrap_or_else(|it| it.into_inner());
        *not_before = Some(until).max(*not_before);
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use abide_runner::async_trait;

    use super::*;
    use crate::channels::{
        api,
        delivery::{self, Delivery, Heard, ignore},
        verify,
    };

    /// A service whose first post meets a limit of this length. It notes when each came.
    struct Limiting(Duration, Mutex<Vec<Instant>>);

    #[async_trait]
    impl Service for Limiting {
        fn verify(&self, _: &Delivery, _: &str, _: SystemTime) -> verify::Result {
            Ok(())
        }

        async fn hear(&self, delivery: &Delivery) -> delivery::Result<Heard> {
            self.preview(delivery)
        }

        fn preview(&self, _: &Delivery) -> delivery::Result<Heard> {
            ignore("it only posts")
        }

        fn fields(&self) -> &'static [&'static str] {
            &[]
        }

        async fn post(&self, _: &Place, _: &Post) -> api::Result<()> {
            let mut times = self.1.lock().unwrap();
            times.push(Instant::now());
            if times.len() == 1 { Err(ApiError::Limited(self.0)) } else { Ok(()) }
        }

        async fn introduce(&self) -> api::Result<()> {
            Ok(())
        }
    }

    async fn deliver(courier: &Courier, service: &Limiting) -> Result<(), ErrandError> {
        let place = Place::Caller { conversation: String::new(), event: String::new() };
        let post = Post {
            id: "call".to_owned(),
            is_repeat: false,
            text: String::new(),
            agent_id: "agent".into(),
            run_id: "run".into(),
            status: "finished",
            approval_id: None,
            taken: Mutex::default(),
        };
        courier.deliver(service, &place, post).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_of_under_three_minutes_is_waited_out() {
        for (limit_ms, is_posted) in [(179_999, true), (180_000, false)] {
            let service = Limiting(Duration::from_millis(limit_ms), Mutex::default());
            assert_eq!(deliver(&Courier::default(), &service).await.is_ok(), is_posted);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_limit_frees_the_worker_and_no_post_is_sent_before_it_ends() {
        const LIMIT: Duration = Duration::from_secs(30 * 60);
        let (service, courier) = (Limiting(LIMIT, Mutex::default()), Courier::default());
        let began = Instant::now();
        for _ in 0..2 {
            let result = deliver(&courier, &service).await;
            assert!(matches!(result, Err(ErrandError::Unavailable(_))), "{result:?}");
        }
        sleep_until(began + LIMIT - Duration::from_secs(60)).await;
        assert_eq!(deliver(&courier, &service).await, Ok(()));
        assert_eq!(*service.1.lock().unwrap(), [began, began + LIMIT]);
    }
}
