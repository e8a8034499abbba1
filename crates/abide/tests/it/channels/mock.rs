//! A service's API on loopback, which keeps what is posted to it and lists it again.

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
    fates: VecDeque<Fate>,
    posts: Vec<Posted>,
    attempts: usize,
    /// Connections that are never answered.
    hanging: Vec<TcpStream>,
}

/// What becomes of a post.
pub(super) enum Fate {
    Kept,
    Refused { status: u16, headers: &'static str, message: &'static str },
    KeptWithReplyLost,
    KeptInSilence,
    LostInSilence,
}

#[derive(Clone, Debug)]
pub(super) struct Posted {
    pub(super) path: String,
    pub(super) head: String,
    pub(super) raw: String,
    pub(super) body: Value,
}

impl Posted {
    /// What it says, whichever service it is for.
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

    /// Sets the answer to a GET of `path`, with any query. Status 0 is no answer at all.
    pub(super) fn answer(&self, path: &str, status: u16, body: Value) {
        self.state().answers.insert(path.to_owned(), (status, body));
    }

    /// Decides what becomes of the next posts.
    pub(super) fn doom(&self, fates: impl IntoIterator<Item = Fate>) {
        self.state().fates.extend(fates);
    }

    pub(super) fn posts(&self) -> Vec<Posted> {
        self.state().posts.clone()
    }

    /// How many posts have come, whatever became of them.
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
        let fate = state.fates.pop_front().unwrap_or(Fate::Kept);
        if matches!(fate, Fate::Kept | Fate::KeptWithReplyLost | Fate::KeptInSilence) {
            let body = serde_json::from_str(&raw).unwrap();
            state.posts.push(Posted { path, head, raw, body });
        }
        match fate {
            Fate::Kept => (200, "", json!({"ok": true})),
            Fate::Refused { status, headers, message } => {
                (status, headers, json!({"message": message}))
            }
            Fate::KeptWithReplyLost => return Ok(()),
            Fate::KeptInSilence | Fate::LostInSilence => (0, "", Value::Null),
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
    /// The bot's posts, as the service whose list is at `path` gives them.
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
