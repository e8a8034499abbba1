//! What GitHub, GitLab and Bitbucket have in common: pull requests, comments and checks.

mod bitbucket;
mod github;
mod gitlab;
mod notice;

use std::time::SystemTime;

use abide_project::{Channel, ChannelEvent};
use abide_runner::async_trait;
use tokio::sync::OnceCell;

use self::notice::{Notice, Person, Pull, What};
pub(super) use self::{bitbucket::Bitbucket, github::GitHub, gitlab::GitLab};
use super::{
    api::{self, ApiError},
    delivery::{Delivery, Heard, Place, Result, Service, Stop, ignore},
    filter::{self, Standing},
    post::Post,
    text, verify,
};

/// The most pages of comments that are searched for a post.
const MAX_PAGES: u32 = 200;
/// What a part leaves free for its mark.
const MARK_BYTES: usize = 100;

/// One forge's payloads and API.
#[async_trait]
pub(super) trait Forge: Send + Sync {
    const NAME: &str;
    /// What it calls a pull request, and what it writes before one's number.
    const PULL: (&str, char);
    const MAX_COMMENT_BYTES: usize;
    /// What goes before and after a mark so that readers do not see it.
    const HIDDEN: (&str, &str) = ("<!-- abide:", " -->");

    fn verify(delivery: &Delivery, secret: &str, now: SystemTime) -> verify::Result;

    fn read(delivery: &Delivery) -> Result<Notice>;

    /// How a comment's source mentions `account`.
    fn mention(account: &str) -> String;

    /// The ref that the repository keeps at a pull request's head, even if that is in a fork.
    fn head_ref(number: u64) -> Option<String>;

    /// The account that the token belongs to.
    async fn account(&self) -> api::Result<String>;

    async fn pull(&self, repository: &str, number: u64) -> api::Result<Pull>;

    /// The number of an open pull request whose head is `commit`, among those last updated.
    async fn pull_at(&self, repository: &str, commit: &str) -> api::Result<Option<u64>>;

    /// The accounts that made `commit`, where a payload's actor need not be one of them.
    async fn committers(&self, repository: &str, commit: &str) -> api::Result<Vec<String>>;

    /// False only if the forge says so: not knowing is an error.
    async fn is_member(&self, repository: &str, person: &Person) -> api::Result<bool>;

    /// One page, counted from 1, of the comments that a post to `thread` would be among.
    async fn comments(&self, thread: Thread<'_>, page: u32) -> api::Result<Page>;

    async fn comment(&self, thread: Thread<'_>, text: &str) -> api::Result<()>;
}

/// A pull request's comments, or one discussion among them.
#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    repository: &'a str,
    number: u64,
    id: Option<&'a str>,
}

pub(super) struct Page {
    /// Each one's account and text.
    comments: Vec<(String, String)>,
    is_last: bool,
}

/// A channel to the forge `F`.
pub(super) struct ForgeChannel<F> {
    forge: F,
    settings: Channel,
    bot: OnceCell<String>,
}

impl<F: Forge> ForgeChannel<F> {
    pub(super) fn new(forge: F, settings: Channel) -> Self {
        Self { forge, bot: OnceCell::new_with(settings.bot.clone()), settings }
    }

    async fn bot(&self) -> api::Result<&str> {
        match self.bot.get_or_try_init(|| self.forge.account()).await {
            Ok(bot) => Ok(bot),
            Err(error) if error.is_passing() => Err(error),
            Err(error) => Err(ApiError::Settings(format!(
                "{error}; if the token is an app's, name its account in the channel's `bot`"
            ))),
        }
    }

    /// `repository` as the settings spell it, if they list it.
    fn listed(&self, repository: &str) -> Option<&String> {
        self.settings.repositories.iter().find(|listed| listed.eq_ignore_ascii_case(repository))
    }

    /// The pull request as it is now, unless the payload has said all that is needed.
    async fn pull(&self, notice: &Notice) -> Result<Pull> {
        let number = match (&notice.pull, &notice.what) {
            (Some(pull), _) if pull.is_whole() => return Ok(pull.clone()),
            (Some(pull), _) => Some(pull.number),
            (None, What::Check(check)) => {
                self.forge.pull_at(&notice.repository, &check.commit).await?
            }
            (None, _) => None,
        };
        let Some(number) = number else {
            return ignore("its commit is not the head of an open pull request");
        };
        let pull = self.forge.pull(&notice.repository, number).await?;
        if !pull.is_whole() {
            return ignore("its head commit cannot be fetched from the repository");
        }
        Ok(pull)
    }

    /// Stops what nobody asked for, if it is out of date or may be the bot's own doing.
    async fn screen_unasked(&self, notice: &Notice, pull: &Pull, bot: &str) -> Result<()> {
        if !pull.is_open || pull.is_draft {
            return ignore("the pull request is closed or a draft");
        }
        if let What::Check(check) = &notice.what
            && ![Some(&pull.head), pull.tested.as_ref()].contains(&Some(&check.commit))
        {
            return ignore("the pull request has moved on from the commit that was checked");
        }
        let committers = self.forge.committers(&notice.repository, &pull.head).await?;
        if committers.iter().any(|account| account.eq_ignore_ascii_case(bot)) {
            return ignore("the head commit is the bot's own");
        }
        Ok(())
    }

    async fn screen_author(&self, repository: &str, author: &Person) -> Result<()> {
        if filter::author(&self.settings, &author.account, author.is_bot)?
            == Standing::HeardIfMember
            && !self.forge.is_member(repository, author).await?
        {
            return ignore(format!("{} is not a member of {repository}", author.account));
        }
        Ok(())
    }

    /// The marks that begin the bot's comments. Anyone else's could be there to silence it.
    async fn marks(&self, thread: Thread<'_>) -> api::Result<Vec<String>> {
        let (bot, mut marks) = (self.bot().await?, Vec::new());
        for page in 1..=MAX_PAGES {
            let page = self.forge.comments(thread, page).await?;
            let own = page.comments.iter().filter(|(account, _)| account.eq_ignore_ascii_case(bot));
            marks.extend(own.filter_map(|(_, text)| Some(mark::<F>(text)?.to_owned())));
            if page.is_last {
                return Ok(marks);
            }
        }
        let reason = format!("there are over {MAX_PAGES} pages of them");
        Err(ApiError::Unusable { call: "the list of comments".to_owned(), reason })
    }
}

fn mark<F: Forge>(comment: &str) -> Option<&str> {
    Some(comment.strip_prefix(F::HIDDEN.0)?.split_once(F::HIDDEN.1)?.0)
}

#[async_trait]
impl<F: Forge> Service for ForgeChannel<F> {
    fn verify(&self, delivery: &Delivery, secret: &str, now: SystemTime) -> verify::Result {
        F::verify(delivery, secret, now)
    }

    async fn hear(&self, delivery: &Delivery) -> Result<Heard> {
        let mut notice = F::read(delivery)?;
        notice.repository = self.listed(&notice.repository).cloned().ok_or_else(|| {
            Stop::Ignored(format!(
                "{} is not among the channel's `repositories`",
                notice.repository
            ))
        })?;
        filter::event(&self.settings, notice.event())?;
        let bot = self.bot().await?;
        if notice.actor.eq_ignore_ascii_case(bot) {
            return ignore("it is the bot's own doing");
        }
        if let What::Comment(comment) = &notice.what {
            if mark::<F>(&comment.text).is_some() {
                return ignore("it is an agent's answer");
            }
            let mention = F::mention(bot);
            if self.settings.require_mention && !filter::mentions(&comment.text, &mention) {
                return ignore(format!("it does not mention {mention}"));
            }
            self.screen_author(&notice.repository, &comment.author).await?;
        }
        let pull = self.pull(&notice).await?;
        if notice.event() != ChannelEvent::Comment {
            self.screen_author(&notice.repository, &pull.author).await?;
            self.screen_unasked(&notice, &pull, bot).await?;
        }
        Ok(notice.heard::<F>(pull))
    }

    fn preview(&self, delivery: &Delivery) -> Result<Heard> {
        let notice = F::read(delivery)?;
        let pull = notice.pull.clone().unwrap_or_default();
        Ok(notice.heard::<F>(pull))
    }

    fn fields(&self) -> &'static [&'static str] {
        &notice::FIELDS
    }

    async fn post(&self, place: &Place, post: &Post) -> api::Result<()> {
        let Place::Pull { repository, number, thread } = place else {
            return Err(Place::mismatch());
        };
        let repository = self.listed(repository).ok_or_else(|| {
            ApiError::Withdrawn(format!("{repository} is not among the channel's `repositories`"))
        })?;
        let thread = Thread { repository, number: *number, id: thread.as_deref() };
        let parts = text::for_forge(&post.text, F::MAX_COMMENT_BYTES - MARK_BYTES);
        let marks = if post.is_repeat { self.marks(thread).await? } else { Vec::new() };
        for (mark, part) in post.missing(parts, &marks) {
            // The mark comes first, where nothing that the model writes can hide or imitate it.
            let text = format!("{}{mark}{}\n\n{part}", F::HIDDEN.0, F::HIDDEN.1);
            match self.forge.comment(thread, &text).await {
                // The discussion has been deleted.
                Err(error) if thread.id.is_some() && error.is_not_found() => {
                    self.forge.comment(Thread { id: None, ..thread }, &text).await?;
                }
                result => result?,
            }
            post.note_taken(mark);
        }
        Ok(())
    }

    async fn introduce(&self) -> api::Result<()> {
        self.bot().await.map(drop)
    }
}
