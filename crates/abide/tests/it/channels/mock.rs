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
    /// Connections that are never answered.
    hanging: Vec<TcpStream>,
}

/// How the mock handles a post.
pub(super) enum PostHandling {
    Stored,
    Refused { status: u16, headers: &'static str, message: &'static str },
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

    /// Sets the response to a GET of `path`, with any query. With status 0, the mock never
    /// responds.
    pub(super) fn answer(&self, path: &str, status: u16, body: Value) {
        self.state().answers.insert(path.to_owned(), (status, body));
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
    let (status, headers, body) = if head.starts_with("GET") {
        let listing = || {
            if target.contains("&page=2") { Some(json!([])) } else { state.listing(&path) }
        };
        let answer = state.answers.get(&path).cloned().or_else(|| Some((200, listing()?)));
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
