//! GitLab's webhooks and REST API.

use std::time::SystemTime;

use abide_runner::async_trait;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    Forge, Page, Thread,
    notice::{self, Check, Comment, Notice, NoticeKind, Person, Pull},
};
use crate::channels::{
    api::{self, Api},
    delivery::{Delivery, Result, ignore, parse},
    verify,
};

const PAGE_SIZE: usize = 100;
/// The lowest role that can push to a project.
const DEVELOPER: u64 = 30;

pub(in crate::channels) struct GitLab(pub(in crate::channels) Api);

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    object_kind: String,
}

#[derive(Deserialize)]
struct Payload<T> {
    user: Option<User>,
    project: Project,
    object_attributes: T,
    merge_request: Option<MergeRequest>,
    changes: Option<Changes>,
    #[serde(default)]
    builds: Vec<Job>,
}

#[derive(Clone, Deserialize)]
struct User {
    id: u64,
    username: String,
}

#[derive(Deserialize)]
struct Project {
    path_with_namespace: String,
}

#[derive(Deserialize)]
struct Changes {
    draft: Option<IgnoredAny>,
}

/// A merge request, from either a webhook payload or the API.
#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    url: Option<String>,
    web_url: Option<String>,
    title: Option<String>,
    description: Option<String>,
    author: Option<User>,
    author_id: Option<u64>,
    sha: Option<String>,
    last_commit: Option<Commit>,
    head_pipeline: Option<Pipeline>,
    source_branch: Option<String>,
    target_branch: Option<String>,
    state: Option<String>,
    draft: Option<bool>,
    updated_at: Option<String>,
    action: Option<String>,
    /// Present if the update is a push.
    oldrev: Option<String>,
}

#[derive(Deserialize)]
struct Commit {
    id: String,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    note: String,
    action: Option<String>,
    system: Option<bool>,
    internal: Option<bool>,
    discussion_id: Option<String>,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Position {
    new_path: Option<String>,
    new_line: Option<u64>,
}

#[derive(Deserialize)]
struct Pipeline {
    sha: String,
    status: Option<String>,
    name: Option<String>,
    url: Option<String>,
}

#[derive(Deserialize)]
struct Job {
    name: String,
    status: String,
}

impl From<User> for Person {
    fn from(User { id, username }: User) -> Self {
        let is_bot = ["project_", "group_"].iter().any(|owner| username.starts_with(owner))
            && username.contains("_bot");
        Self { name: username.clone(), account: username, id: id.to_string(), is_bot }
    }
}

impl MergeRequest {
    /// Converts the merge request. A payload contains only the author's id, so the author's name is
    /// known only if the author is also the `actor`.
    fn pull(self, actor: Option<&User>) -> Pull {
        let author = self.author.or(actor.filter(|it| Some(it.id) == self.author_id).cloned());
        Pull {
            number: self.iid,
            url: self.web_url.or(self.url).unwrap_or_default(),
            title: self.title.unwrap_or_default(),
            description: self.description.unwrap_or_default(),
            author: author.map(Person::from).unwrap_or_default(),
            head: self.sha.or(self.last_commit.map(|commit| commit.id)).unwrap_or_default(),
            tested: self.head_pipeline.map(|pipeline| pipeline.sha),
            head_branch: self.source_branch.unwrap_or_default(),
            base_branch: self.target_branch.unwrap_or_default(),
            is_open: self.state.as_deref() == Some("opened"),
            is_draft: self.draft == Some(true),
            updated_at: notice::time(self.updated_at),
        }
    }
}

fn notice(project: Project, user: Option<User>, pull: Option<Pull>, kind: NoticeKind) -> Notice {
    let actor = user.map(|user| user.username).unwrap_or_default();
    Notice { repository: project.path_with_namespace, actor, pull, kind }
}

fn merge_request(it: Payload<MergeRequest>) -> Result<Notice> {
    let request = it.object_attributes;
    let kind = match request.action.as_deref() {
        Some("open" | "reopen") => NoticeKind::Opened,
        Some("update") if it.changes.is_some_and(|changes| changes.draft.is_some()) => {
            NoticeKind::Opened
        }
        Some("update") if request.oldrev.is_some() => {
            NoticeKind::Pushed { before: request.oldrev.clone() }
        }
        _ => return ignore("the merge request is neither new nor has new commits"),
    };
    let pull = request.pull(it.user.as_ref());
    Ok(notice(it.project, it.user, Some(pull), kind))
}

fn note(it: Payload<Note>) -> Result<Notice> {
    let note = it.object_attributes;
    let (Some(request), Some(user)) = (it.merge_request, it.user) else {
        return ignore("it is not someone's comment on a merge request");
    };
    if note.system == Some(true) || note.action.is_some_and(|action| action != "create") {
        return ignore("it is not a new comment");
    }
    if note.internal == Some(true) {
        return ignore("it is an internal note, which a later answer could repeat in public");
    }
    let comment = Comment {
        key: format!("comment:{}", note.id),
        author: user.clone().into(),
        text: note.note,
        location: note.position.and_then(|at| notice::location(at.new_path, at.new_line)),
        thread: note.discussion_id,
    };
    let pull = request.pull(Some(&user));
    Ok(notice(it.project, Some(user), Some(pull), NoticeKind::Comment(comment)))
}

fn pipeline(it: Payload<Pipeline>) -> Result<Notice> {
    let pipeline = it.object_attributes;
    let has_passed = match pipeline.status.as_deref() {
        Some("success") => true,
        Some("failed") => false,
        _ => return ignore("the pipeline has neither passed nor failed"),
    };
    let failed = it.builds.iter().filter(|job| job.status == "failed");
    let check = Check {
        name: pipeline.name.unwrap_or_else(|| "pipeline".to_owned()),
        commit: pipeline.sha,
        has_passed,
        summary: failed.map(|job| format!("The job {} failed.\n", job.name)).collect(),
        url: pipeline.url.unwrap_or_default(),
    };
    let pull = it.merge_request.map(|request| Pull::numbered(request.iid));
    Ok(notice(it.project, it.user, pull, NoticeKind::Check(check)))
}

#[async_trait]
impl Forge for GitLab {
    const NAME: &str = "GitLab";
    const PULL: (&str, char) = ("merge request", '!');
    const MAX_COMMENT_BYTES: usize = 1_000_000;

    /// The secret's format selects the scheme, so that a sender cannot choose the weaker one.
    fn verify(delivery: &Delivery, secret: &str, now: SystemTime) -> verify::Result {
        match verify::standard_key(secret) {
            Some(_) => verify::standard(delivery, secret, now),
            None => verify::token(delivery, "X-Gitlab-Token", secret),
        }
    }

    fn read(delivery: &Delivery) -> Result<Notice> {
        match parse::<Kind>(&delivery.body)?.object_kind.as_str() {
            "merge_request" => merge_request(parse(&delivery.body)?),
            "note" => note(parse(&delivery.body)?),
            "pipeline" => pipeline(parse(&delivery.body)?),
            _ => ignore("it is not a merge request, a comment or a pipeline"),
        }
    }

    fn mention(account: &str) -> String {
        format!("@{account}")
    }

    fn head_ref(number: u64) -> Option<String> {
        Some(format!("refs/merge-requests/{number}/head"))
    }

    async fn account(&self) -> api::Result<String> {
        Ok(self.0.get::<User>(&["user"], &[]).await?.username)
    }

    async fn pull(&self, repository: &str, number: u64) -> api::Result<Pull> {
        let path = ["projects", repository, "merge_requests", &number.to_string()];
        Ok(self.0.get::<MergeRequest>(&path, &[]).await?.pull(None))
    }

    async fn pull_at(&self, repository: &str, commit: &str) -> api::Result<Option<u64>> {
        let query = [("state", "opened"), ("order_by", "updated_at"), ("per_page", "100")];
        let requests: Vec<MergeRequest> =
            self.0.get(&["projects", repository, "merge_requests"], &query).await?;
        Ok(requests.iter().find(|it| it.sha.as_deref() == Some(commit)).map(|it| it.iid))
    }

    /// Returns no accounts: a pipeline's user is the person who pushed, so checking the actor is
    /// enough.
    async fn committers(&self, _: &str, _: &str) -> api::Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn can_write(&self, repository: &str, person: &Person) -> api::Result<bool> {
        #[derive(Deserialize)]
        struct Member {
            access_level: u64,
            state: String,
        }
        let path = ["projects", repository, "members", "all", &person.id];
        match self.0.get::<Member>(&path, &[]).await {
            Ok(member) => Ok(member.access_level >= DEVELOPER && member.state == "active"),
            // A token without access to the project also gets a 404. List the members to tell the
            // two cases apart, because such a token cannot do that either.
            Err(error) if error.is_not_found() => {
                self.0.get::<IgnoredAny>(&path[..4], &[("per_page", "1")]).await.map(|_| false)
            }
            Err(error) => Err(error),
        }
    }

    async fn comments(&self, thread: Thread<'_>, page: u32) -> api::Result<Page> {
        #[derive(Deserialize)]
        struct Posted {
            author: User,
            body: String,
        }
        let (number, page, size) =
            (thread.number.to_string(), page.to_string(), PAGE_SIZE.to_string());
        let path = ["projects", thread.repository, "merge_requests", &number, "notes"];
        let query = [("sort", "asc"), ("per_page", &size), ("page", &page)];
        let notes: Vec<Posted> = self.0.get(&path, &query).await?;
        // GitLab removes hidden notes after paging, so a short page may not be the last one.
        let is_last = notes.is_empty();
        let comments = notes.into_iter().map(|note| (note.author.username, note.body)).collect();
        Ok(Page { comments, is_last })
    }

    async fn comment(&self, thread: Thread<'_>, text: &str) -> api::Result<()> {
        let number = thread.number.to_string();
        let mut path = vec!["projects", thread.repository, "merge_requests", &number];
        path.extend(thread.id.into_iter().flat_map(|id| ["discussions", id]).chain(["notes"]));
        self.0.post(&path, &json!({"body": text})).await.map(drop)
    }
}
