//! Bitbucket Cloud's webhooks and REST API.

mod activity;
mod permissions;

use std::time::SystemTime;

use abide_runner::async_trait;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use url::form_urlencoded;

use super::{
    Forge, Page, Thread,
    notice::{self, Check, Notice, NoticeKind, Person, Pull},
};
use crate::channels::{
    api::{self, Api, ApiError},
    delivery::{Delivery, Result, ignore, parse},
    verify,
};

/// The maximum number of pages to read from a list of permissions or of activity.
const MAX_PAGES: u32 = 50;

pub(in crate::channels) struct Bitbucket(pub(in crate::channels) Api);

#[derive(Deserialize)]
struct Payload {
    actor: Option<User>,
    repository: Option<Repository>,
    pullrequest: Option<PullRequest>,
    comment: Option<Comment>,
    commit_status: Option<Status>,
}

#[derive(Deserialize)]
struct User {
    account_id: Option<String>,
    uuid: Option<String>,
    display_name: Option<String>,
    r#type: Option<String>,
}

#[derive(Deserialize)]
struct Repository {
    full_name: String,
}

#[derive(Deserialize)]
struct PullRequest {
    id: u64,
    title: Option<String>,
    description: Option<String>,
    author: Option<User>,
    state: Option<String>,
    draft: Option<bool>,
    updated_on: Option<String>,
    source: End,
    destination: End,
    #[serde(default)]
    links: Links,
}

#[derive(Deserialize)]
struct End {
    branch: Option<Branch>,
    commit: Option<Commit>,
    repository: Option<Repository>,
}

#[derive(Deserialize)]
struct Branch {
    name: String,
}

#[derive(Deserialize)]
struct Commit {
    hash: String,
    author: Option<Author>,
}

#[derive(Deserialize)]
struct Author {
    user: Option<User>,
}

#[derive(Default, Deserialize)]
struct Links {
    html: Option<Link>,
    commit: Option<Link>,
}

#[derive(Deserialize)]
struct Link {
    href: String,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    content: Content,
    user: Option<User>,
    inline: Option<Inline>,
    pending: Option<bool>,
}

#[derive(Deserialize)]
struct Content {
    raw: Option<String>,
}

#[derive(Deserialize)]
struct Inline {
    path: Option<String>,
    to: Option<u64>,
}

#[derive(Deserialize)]
struct Status {
    state: String,
    name: Option<String>,
    description: Option<String>,
    url: Option<String>,
    commit: Option<Commit>,
    #[serde(default)]
    links: Links,
}

#[derive(Deserialize)]
struct List<T> {
    values: Vec<T>,
    next: Option<String>,
}

/// Identifies the user by account id, because anyone can choose any nickname.
fn person(user: Option<User>) -> Person {
    let Some(user) = user else { return Person::default() };
    Person {
        account: user.account_id.or(user.uuid).unwrap_or_default(),
        name: user.display_name.unwrap_or_default(),
        id: String::new(),
        is_bot: user.r#type.as_deref() == Some("app_user"),
    }
}

impl From<PullRequest> for Pull {
    fn from(it: PullRequest) -> Self {
        let name = |branch: Option<Branch>| branch.map(|branch| branch.name).unwrap_or_default();
        Self {
            number: it.id,
            url: it.links.html.map(|link| link.href).unwrap_or_default(),
            title: it.title.unwrap_or_default(),
            description: it.description.unwrap_or_default(),
            author: person(it.author),
            head: it.source.commit.map(|commit| commit.hash).unwrap_or_default(),
            tested: None,
            head_branch: name(it.source.branch),
            base_branch: name(it.destination.branch),
            is_open: it.state.as_deref() == Some("OPEN"),
            is_draft: it.draft == Some(true),
            updated_at: notice::time(it.updated_on),
        }
    }
}

impl Comment {
    fn into_kind(self) -> Result<NoticeKind> {
        if self.pending == Some(true) {
            return ignore("the comment is not published yet");
        }
        Ok(NoticeKind::Comment(notice::Comment {
            key: format!("comment:{}", self.id),
            author: person(self.user),
            text: self.content.raw.unwrap_or_default(),
            location: self.inline.and_then(|at| notice::location(at.path, at.to)),
            thread: Some(self.id.to_string()),
        }))
    }
}

impl Status {
    fn into_kind(self) -> Result<NoticeKind> {
        let has_passed = match self.state.as_str() {
            "SUCCESSFUL" => true,
            "FAILED" => false,
            _ => return ignore("the build has neither passed nor failed"),
        };
        let linked = || Some(self.links.commit?.href.rsplit('/').next()?.to_owned());
        Ok(NoticeKind::Check(Check {
            name: self.name.unwrap_or_default(),
            commit: self.commit.map(|commit| commit.hash).or_else(linked).unwrap_or_default(),
            has_passed,
            summary: self.description.unwrap_or_default(),
            url: self.url.unwrap_or_default(),
        }))
    }
}

fn path<'a>(repository: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    ["repositories"].into_iter().chain(repository.split('/')).chain(rest.iter().copied()).collect()
}

impl Bitbucket {
    async fn commit(&self, repository: &str, hash: &str) -> api::Result<Commit> {
        self.0.get(&path(repository, &["commit", hash]), &[]).await
    }

    /// Returns the items of a list. Uses the query of each `next` link, but never its address.
    async fn list<T: DeserializeOwned + Send>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> api::Result<Vec<T>> {
        let (mut items, mut paging) = (Vec::new(), Vec::<(String, String)>::new());
        for _ in 0..MAX_PAGES {
            let next: Vec<_> = paging.iter().map(|(name, value)| (&**name, &**value)).collect();
            let list: List<T> =
                self.0.get(path, if next.is_empty() { query } else { &next }).await?;
            items.extend(list.values);
            let Some(next) = list.next else { return Ok(items) };
            let query = next.split_once('?').unwrap_or_default().1;
            paging = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        }
        let reason = format!("it has over {MAX_PAGES} pages");
        Err(ApiError::Unusable { call: path.join("/"), reason })
    }
}

#[async_trait]
impl Forge for Bitbucket {
    const NAME: &str = "Bitbucket";
    const PULL: (&str, char) = ("pull request", '#');
    const MAX_COMMENT_BYTES: usize = 32_768;
    /// Bitbucket displays HTML comments as text, but hides link definitions.
    const MARKER_DELIMITERS: (&str, &str) = ("[//]: # (abide:", ")");

    fn verify(delivery: &Delivery, secret: &str, _: SystemTime) -> verify::Result {
        verify::body(delivery, "X-Hub-Signature", secret)
    }

    fn read(delivery: &Delivery) -> Result<Notice> {
        let it: Payload = parse(&delivery.body)?;
        let Some(repository) = it.repository else { return ignore("the event has no repository") };
        // Only this header distinguishes a new comment from an edit. The header is not signed, but
        // it is not part of any key, so changing it cannot run a comment or a commit twice.
        let event = delivery.header("X-Event-Key");
        let kind = match (event, it.pullrequest.is_some(), it.comment, it.commit_status) {
            (.., Some(status)) => status.into_kind()?,
            (None | Some("pullrequest:comment_created"), true, Some(comment), _) => {
                comment.into_kind()?
            }
            (None | Some("pullrequest:created"), true, None, _) => NoticeKind::Opened,
            (Some("pullrequest:updated"), true, None, _) => NoticeKind::Pushed { before: None },
            _ => return ignore("it is not a new pull request, commit, comment or result"),
        };
        let (actor, pull) = (person(it.actor).account, it.pullrequest.map(Pull::from));
        Ok(Notice { repository: repository.full_name, actor, pull, kind })
    }

    fn mention(account: &str) -> String {
        format!("@{{{}}}", account.trim_matches(['{', '}']))
    }

    fn head_ref(_: u64) -> Option<String> {
        None
    }

    async fn account(&self) -> api::Result<String> {
        Ok(person(Some(self.0.get(&["user"], &[]).await?)).account)
    }

    /// Bitbucket abbreviates the id of the head commit. This expands the id, unless the commit is
    /// in a fork.
    async fn pull(&self, repository: &str, number: u64) -> api::Result<Pull> {
        let number = number.to_string();
        let request: PullRequest =
            self.0.get(&path(repository, &["pullrequests", &number]), &[]).await?;
        let source = request.source.repository.as_ref();
        let is_here =
            source.is_some_and(|source| source.full_name.eq_ignore_ascii_case(repository));
        let mut pull = Pull::from(request);
        if is_here {
            pull.head = self.commit(repository, &pull.head).await?.hash;
        }
        Ok(pull)
    }

    async fn pull_at(&self, repository: &str, commit: &str) -> api::Result<Option<u64>> {
        let query = [("state", "OPEN"), ("sort", "-updated_on"), ("pagelen", "50")];
        let list: List<PullRequest> =
            self.0.get(&path(repository, &["pullrequests"]), &query).await?;
        let is_at = |it: &&PullRequest| {
            it.source.commit.as_ref().is_some_and(|head| commit.starts_with(&head.hash))
        };
        Ok(list.values.iter().find(is_at).map(|it| it.id))
    }

    async fn is_edit(&self, notice: &Notice) -> api::Result<bool> {
        let Some(pull) = &notice.pull else { return Ok(false) };
        let number = pull.number.to_string();
        let path = path(&notice.repository, &["pullrequests", &number, "activity"]);
        Ok(activity::is_edit(pull, self.list(&path, &[("pagelen", "50")]).await?))
    }

    async fn committers(&self, repository: &str, commit: &str) -> api::Result<Vec<String>> {
        let author = self.commit(repository, commit).await?.author;
        Ok(Vec::from_iter(author.map(|author| person(author.user).account)))
    }

    async fn can_write(&self, repository: &str, person: &Person) -> api::Result<bool> {
        Ok(self.writers(repository).await?.contains(&person.account))
    }

    async fn check_permissions(&self, repository: &str) -> api::Result<()> {
        self.writers(repository).await.map(drop)
    }

    async fn comments(&self, thread: Thread<'_>, page: u32) -> api::Result<Page> {
        let (number, page) = (thread.number.to_string(), page.to_string());
        let path = path(thread.repository, &["pullrequests", &number, "comments"]);
        let list: List<Comment> = self.0.get(&path, &[("pagelen", "100"), ("page", &page)]).await?;
        let account_and_text = |it: Comment| Some((person(it.user).account, it.content.raw?));
        let comments = list.values.into_iter().filter_map(account_and_text).collect();
        Ok(Page { comments, is_last: list.next.is_none() })
    }

    async fn comment(&self, thread: Thread<'_>, text: &str) -> api::Result<()> {
        let mut body = json!({"content": {"raw": text}});
        if let Some(parent) = thread.id.and_then(|id| id.parse::<u64>().ok()) {
            body["parent"] = json!({"id": parent});
        }
        let number = thread.number.to_string();
        let path = path(thread.repository, &["pullrequests", &number, "comments"]);
        self.0.post(&path, &body).await.map(drop)
    }
}
