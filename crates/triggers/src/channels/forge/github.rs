//! GitHub's webhooks and REST API.

use std::time::SystemTime;

use abide_runner::async_trait;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    Forge, Page, Thread,
    notice::{self, Check, Notice, NoticeKind, Person, Pull},
};
use crate::channels::{
    api::{self, Api},
    delivery::{Delivery, Result, ignore, parse},
    verify,
};

const PAGE_SIZE: usize = 100;

pub(in crate::channels) struct GitHub(pub(in crate::channels) Api);

/// The fields of every supported event. The event's type is inferred from its fields, because the
/// signature does not cover the header that names it.
#[derive(Deserialize)]
struct Payload {
    #[serde(default)]
    action: String,
    repository: Option<Repository>,
    sender: Option<User>,
    pull_request: Option<PullRequest>,
    issue: Option<PullRequest>,
    comment: Option<Comment>,
    review: Option<Comment>,
    check_run: Option<CheckRun>,
    check_suite: Option<CheckRun>,
    workflow_run: Option<CheckRun>,
    /// A pull request's head before a push.
    before: Option<String>,
    // A commit status has its fields at the top level.
    sha: Option<String>,
    state: Option<String>,
    context: Option<String>,
    description: Option<String>,
    target_url: Option<String>,
}

#[derive(Deserialize)]
struct Repository {
    full_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    login: String,
    r#type: String,
}

/// A pull request, or its representation as an issue, which has no branches.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PullRequest {
    number: u64,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<User>,
    state: String,
    draft: bool,
    updated_at: Option<String>,
    head: Branch,
    base: Branch,
    /// Present if the issue is a pull request.
    pull_request: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Branch {
    r#ref: String,
    sha: String,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    body: Option<String>,
    user: Option<User>,
    path: Option<String>,
    line: Option<u64>,
    in_reply_to_id: Option<u64>,
}

#[derive(Deserialize)]
struct CheckRun {
    name: Option<String>,
    head_sha: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    output: Option<Output>,
    app: Option<App>,
}

#[derive(Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
}

#[derive(Deserialize)]
struct App {
    name: Option<String>,
}

fn person(user: Option<User>) -> Person {
    let User { login, r#type } = user.unwrap_or_default();
    Person { name: login.clone(), account: login, id: String::new(), is_bot: r#type == "Bot" }
}

impl From<PullRequest> for Pull {
    fn from(it: PullRequest) -> Self {
        Self {
            number: it.number,
            url: it.html_url,
            title: it.title,
            description: it.body.unwrap_or_default(),
            author: person(it.user),
            head: it.head.sha,
            tested: None,
            head_branch: it.head.r#ref,
            base_branch: it.base.r#ref,
            is_open: it.state == "open",
            is_draft: it.draft,
            updated_at: notice::time(it.updated_at),
        }
    }
}

impl Comment {
    fn into_kind(self, prefix: &str) -> Result<NoticeKind> {
        let Some(text) = self.body.filter(|text| !text.trim().is_empty()) else {
            return ignore("it has no text");
        };
        // Only comments on lines have threads. A reply must refer to the thread's first comment.
        let thread =
            self.path.is_some().then(|| self.in_reply_to_id.unwrap_or(self.id).to_string());
        Ok(NoticeKind::Comment(notice::Comment {
            key: format!("{prefix}:{}", self.id),
            author: person(self.user),
            text,
            location: notice::location(self.path, self.line),
            thread,
        }))
    }
}

impl CheckRun {
    fn into_kind(self) -> Result<NoticeKind> {
        let lines = self.output.into_iter().flat_map(|output| [output.title, output.summary]);
        Ok(NoticeKind::Check(Check {
            has_passed: has_passed(self.conclusion)?,
            name: self.name.or_else(|| self.app?.name).unwrap_or_default(),
            commit: self.head_sha,
            summary: lines.flatten().collect::<Vec<_>>().join("\n"),
            url: self.html_url.unwrap_or_default(),
        }))
    }
}

fn has_passed(conclusion: Option<String>) -> Result<bool> {
    match conclusion.as_deref() {
        Some("success") => Ok(true),
        Some("failure" | "error" | "timed_out" | "startup_failure") => Ok(false),
        _ => ignore("the check has neither passed nor failed"),
    }
}

fn path<'a>(repository: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    ["repos"].into_iter().chain(repository.split('/')).chain(rest.iter().copied()).collect()
}

#[async_trait]
impl Forge for GitHub {
    const NAME: &str = "GitHub";
    const PULL: (&str, char) = ("pull request", '#');
    const MAX_COMMENT_BYTES: usize = 65_536;

    fn verify(delivery: &Delivery, secret: &str, _: SystemTime) -> verify::Result {
        verify::body(delivery, "X-Hub-Signature-256", secret)
    }

    fn read(delivery: &Delivery) -> Result<Notice> {
        let it: Payload = parse(&delivery.json())?;
        let Some(repository) = it.repository else { return ignore("the event has no repository") };
        let is_issue = it.issue.is_some();
        let pull = it.pull_request.or(it.issue.filter(|issue| issue.pull_request.is_some()));
        let check = it.check_run.or(it.check_suite).or(it.workflow_run);
        let kind = match (it.action.as_str(), pull.is_some(), it.comment, it.review, check) {
            ("opened" | "reopened" | "ready_for_review", true, ..) if !is_issue => {
                NoticeKind::Opened
            }
            ("synchronize", true, ..) => NoticeKind::Pushed { before: it.before },
            ("created", true, Some(comment), ..) if is_issue => comment.into_kind("comment")?,
            ("created", true, Some(comment), ..) => comment.into_kind("review-comment")?,
            ("submitted", true, _, Some(review), _) => review.into_kind("review")?,
            ("completed", .., Some(check)) => check.into_kind()?,
            _ => match it.context.zip(it.sha) {
                Some((name, commit)) => NoticeKind::Check(Check {
                    has_passed: has_passed(it.state)?,
                    name,
                    commit,
                    summary: it.description.unwrap_or_default(),
                    url: it.target_url.unwrap_or_default(),
                }),
                None => return ignore("it is not a new pull request, commit, comment or result"),
            },
        };
        let actor = it.sender.unwrap_or_default().login;
        Ok(Notice { repository: repository.full_name, actor, pull: pull.map(Pull::from), kind })
    }

    fn mention(account: &str) -> String {
        format!("@{}", account.trim_end_matches("[bot]"))
    }

    fn head_ref(number: u64) -> Option<String> {
        Some(format!("refs/pull/{number}/head"))
    }

    async fn account(&self) -> api::Result<String> {
        #[derive(Deserialize)]
        struct Me {
            login: String,
        }
        #[derive(Deserialize)]
        struct OwnApp {
            slug: String,
        }
        if self.0.is_app() {
            return Ok(format!("{}[bot]", self.0.get::<OwnApp>(&["app"], &[]).await?.slug));
        }
        Ok(self.0.get::<Me>(&["user"], &[]).await?.login)
    }

    async fn pull(&self, repository: &str, number: u64) -> api::Result<Pull> {
        let number = number.to_string();
        Ok(self.0.get::<PullRequest>(&path(repository, &["pulls", &number]), &[]).await?.into())
    }

    // A check's payload lists pull requests, but omits those from forks, so query the API.
    async fn pull_at(&self, repository: &str, commit: &str) -> api::Result<Option<u64>> {
        let query =
            [("state", "open"), ("sort", "updated"), ("direction", "desc"), ("per_page", "100")];
        let pulls: Vec<PullRequest> = self.0.get(&path(repository, &["pulls"]), &query).await?;
        Ok(pulls.iter().find(|pull| pull.head.sha == commit).map(|pull| pull.number))
    }

    async fn committers(&self, repository: &str, commit: &str) -> api::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Commit {
            author: Option<User>,
            committer: Option<User>,
        }
        let path = path(repository, &["commits", commit]);
        let Commit { author, committer } = self.0.get(&path, &[("per_page", "1")]).await?;
        Ok(author.into_iter().chain(committer).map(|user| user.login).collect())
    }

    // A payload's `author_association` is not enough: it is `MEMBER` or `COLLABORATOR` for people
    // who can only read, and neither for a member whose membership is private.
    async fn can_write(&self, repository: &str, person: &Person) -> api::Result<bool> {
        #[derive(Deserialize)]
        struct Access {
            /// The role `maintain` is reported as `write`, and `triage` as `read`.
            permission: String,
        }
        let access = path(repository, &["collaborators", &person.account, "permission"]);
        match self.0.get::<Access>(&access, &[]).await {
            Ok(Access { permission }) => Ok(permission == "write" || permission == "admin"),
            // Either the account does not exist, or the token cannot see the repository.
            Err(error) if error.is_not_found() => {
                self.0.get::<IgnoredAny>(&path(repository, &[]), &[]).await.map(|_| false)
            }
            Err(error) => Err(error),
        }
    }

    async fn comments(&self, thread: Thread<'_>, page: u32) -> api::Result<Page> {
        let (number, page, size) =
            (thread.number.to_string(), page.to_string(), PAGE_SIZE.to_string());
        let mut all = Page { comments: Vec::new(), is_last: true };
        // Comments on lines are in a separate list.
        for list in ["issues"].into_iter().chain(thread.id.map(|_| "pulls")) {
            let path = path(thread.repository, &[list, &number, "comments"]);
            let found: Vec<Comment> =
                self.0.get(&path, &[("per_page", &size), ("page", &page)]).await?;
            all.is_last &= found.len() < PAGE_SIZE;
            all.comments
                .extend(found.into_iter().filter_map(|it| Some((it.user?.login, it.body?))));
        }
        Ok(all)
    }

    async fn comment(&self, thread: Thread<'_>, text: &str) -> api::Result<()> {
        let number = thread.number.to_string();
        let path = match thread.id {
            Some(id) => path(thread.repository, &["pulls", &number, "comments", id, "replies"]),
            None => path(thread.repository, &["issues", &number, "comments"]),
        };
        self.0.post(&path, &json!({"body": text})).await.map(drop)
    }
}
