//! A mock of a service's API on loopback. It stores the posts that it receives, and lists them.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use crate::support::*;

pub(super) struct Mock {
    pub(super) url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answers: BTreeMap<String, (u16, Value)>,
    handlings: VecDeque<PostHandling>,
    posts: Vec<Posted>,
    attempts: usize,
    app: Option<App>,
    /// Connections that are never answered.
    hanging: Vec<TcpStream>,
}

/// What GitHub knows about an app.
#[derive(Default)]
pub(super) struct App {
    /// The expiry time of the next installation token.
    pub(super) expires_at: &'static str,
    /// The JWT and the body of each request for an installation token.
    pub(super) requests: Vec<(String, Value)>,
    /// How many of the installation tokens, from the oldest, are revoked.
    pub(super) revoked: usize,
}

impl App {
    /// Returns the response to a request that creates a token, or that has the wrong kind of token.
    /// The app's own routes accept only a JWT, and all others only an installation token.
    fn intercept(&mut self, path: &str, head: &str, body: &str) -> Option<(u16, Value)> {
        let bearer = head.lines().find_map(|line| line.strip_prefix("authorization: Bearer "));
        let bearer = bearer.unwrap_or_default();
        let is_valid = match path.starts_with("/app") || path.ends_with("/installation") {
            true => bearer.split('.').count() == 3,
            false => (self.revoked..self.requests.len()).any(|n| bearer == format!("ghs_{n}")),
        };
        if !is_valid {
            return Some((401, json!({"message": "Bad credentials"})));
        }
        (path == "/app/installations/5/access_tokens").then(|| {
            let token = format!("ghs_{}", self.requests.len());
            self.requests.push((bearer.to_owned(), serde_json::from_str(body).unwrap()));
            (201, json!({"token": token, "expires_at": self.expires_at}))
        })
    }
}

/// How the mock handles a post.
pub(super) enum PostHandling {
    Stored,
    Refused {
        status: u16,
        headers: &'static str,
        message: &'static str,
    },
    /// Slack reports most errors with status 200.
    SlackError(&'static str),
    StoredThenDisconnected,
    StoredWithoutResponse,
    DroppedWithoutResponse,
}

#[derive(Clone, Debug)]
pub(super) struct Posted {
    pub(super) path: String,
    pub(super) head: String,
    pub(super) raw: String,
    pub(super) body: Value,
}

impl Posted {
    /// Returns the post's text, in whichever service's format it was sent.
    pub(super) fn text(&self) -> &str {
        let places = ["/body", "/content/raw", "/blocks/0/text/text", "/text"];
        places.iter().find_map(|place| self.body.pointer(place)?.as_str()).unwrap()
    }
}

impl Mock {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let state = mock.state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(socket, &state));
            }
        });
        mock
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Sets the response to a GET of `path`, which matches any query unless it has one. With status
    /// 0, the mock never responds.
    pub(super) fn answer(&self, path: &str, status: u16, body: Value) {
        self.state().answers.insert(path.to_owned(), (status, body));
    }

    /// Makes the mock require a GitHub App's credentials, and passes the app's state to `action`.
    pub(super) fn app<T>(&self, action: impl FnOnce(&mut App) -> T) -> T {
        action(self.state().app.get_or_insert_default())
    }

    /// Sets how the next posts are handled.
    pub(super) fn handle_next_posts(&self, handlings: impl IntoIterator<Item = PostHandling>) {
        self.state().handlings.extend(handlings);
    }

    pub(super) fn posts(&self) -> Vec<Posted> {
        self.state().posts.clone()
    }

    /// Returns how many posts have arrived, including those that were not stored.
    pub(super) fn attempts(&self) -> usize {
        self.state().attempts
    }
}

fn serve(mut socket: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(socket.try_clone()?), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut raw = String::new();
    reader.take(length.map_or(0, |it| it.parse().unwrap())).read_to_string(&mut raw)?;
    let target = head.split(' ').nth(1).unwrap().to_owned();
    let path = target.split('?').next().unwrap().to_owned();

    let mut state = state.lock().unwrap();
    let intercepted = state.app.as_mut().and_then(|app| app.intercept(&path, &head, &raw));
    let (status, headers, body) = if let Some((status, body)) = intercepted {
        (status, "", body)
    } else if head.starts_with("GET") {
        let listing = || {
            if target.contains("&page=2") { Some(json!([])) } else { state.listing(&path) }
        };
        let answer = state.answers.get(&target).or(state.answers.get(&path));
        let answer = answer.cloned().or_else(|| Some((200, listing()?)));
        let (status, body) = answer.unwrap_or((404, json!({"message": "Not Found"})));
        (status, "", body)
    } else {
        state.attempts += 1;
        let handling = state.handlings.pop_front().unwrap_or(PostHandling::Stored);
        if matches!(
            handling,
            PostHandling::Stored
                | PostHandling::StoredThenDisconnected
                | PostHandling::StoredWithoutResponse
        ) {
            let body = serde_json::from_str(&raw).unwrap();
            state.posts.push(Posted { path, head, raw, body });
        }
        match handling {
            PostHandling::Stored => (200, "", json!({"ok": true})),
            PostHandling::Refused { status, headers, message } => {
                (status, headers, json!({"message": message}))
            }
            PostHandling::SlackError(error) => (200, "", json!({"ok": false, "error": error})),
            PostHandling::StoredThenDisconnected => return Ok(()),
            PostHandling::StoredWithoutResponse | PostHandling::DroppedWithoutResponse => {
                (0, "", Value::Null)
            }
        }
    };
    if status == 0 {
        state.hanging.push(socket);
        return Ok(());
    }
    let (body, close) = (body.to_string(), "connection: close\r\n");
    write!(
        socket,
        "HTTP/1.1 {status} X\r\n{close}{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl State {
    /// Returns the bot's posts in the format of the service that lists them at `path`.
    fn listing(&self, path: &str) -> Option<Value> {
        let each = |shape: fn(&Posted) -> Value| self.posts.iter().map(shape).collect::<Value>();
        Some(match path.rsplit('/').next()? {
            "comments" if path.starts_with("/repositories") => json!({"values": each(|it| {
                json!({"id": 1, "user": {"account_id": "bot"}, "content": {"raw": it.text()}})
            })}),
            "comments" => each(|it| json!({"id": 1, "user": {"login": "bot"}, "body": it.text()})),
            "notes" => {
                each(|it| json!({"author": {"id": 1, "username": "bot"}, "body": it.text()}))
            }
            "conversations.replies" | "conversations.history" => {
                json!({"ok": true, "messages": each(|it| json!({"user": "UBOT", "blocks": it.body["blocks"]}))})
            }
            _ => return None,
        })
    }
}
