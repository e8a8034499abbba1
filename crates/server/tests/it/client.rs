//! A blocking HTTP client that gives tests full control over the bytes of a request.
//!
//! The tests of `abide serve`, in `crates/abide/tests/it/service`, include this file too.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use super::{Value, assert_contains, json, text};

/// The operator's token.
pub(crate) const TOKEN: &str = "a-token-for-these-tests";
/// Makes a test fail instead of hanging if the server never responds.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Uses HTTP/1.0, so that a response body ends when its connection closes.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) address: String,
    pub(crate) token: String,
}

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) head: String,
    body: BufReader<TcpStream>,
}

impl Client {
    pub(crate) fn at(link: &str) -> Self {
        let (address, fragment) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Self {
            address: address.into(),
            token: fragment.strip_prefix("#token=").unwrap_or(TOKEN).into(),
        }
    }

    /// Returns a client for the same server that sends `token`.
    pub(crate) fn with(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub(crate) fn status(&self, route: &str) -> u16 {
        self.request(route, "", "").unwrap().status
    }

    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(&self.address)?;
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        Ok(socket)
    }

    /// Sends exactly these bytes.
    pub(crate) fn raw(&self, request: &str) -> io::Result<Response> {
        let mut socket = self.connect()?;
        socket.write_all(request.as_bytes())?;
        let (mut body, mut head) = (BufReader::new(socket), String::new());
        while !head.ends_with("\r\n\r\n") {
            if body.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(Response { status: head[9..12].parse().unwrap(), head, body })
    }

    /// Sends `route`, such as `GET /v1/info`, with the token. Each header must end with CRLF.
    pub(crate) fn request(&self, route: &str, headers: &str, body: &str) -> io::Result<Response> {
        let (token, length) = (&self.token, body.len());
        let headers =
            format!("authorization: Bearer {token}\r\ncontent-length: {length}\r\n{headers}");
        self.raw(&format!("{route} HTTP/1.0\r\n{headers}\r\n{body}"))
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.request(&format!("GET {path}"), "", "").unwrap().json(200)
    }

    #[track_caller]
    pub(crate) fn post(&self, path: &str, body: Value, status: u16) -> Value {
        self.request(&format!("POST {path}"), "", &body.to_string()).unwrap().json(status)
    }

    /// Sends a prompt to a new agent, and returns the paths of the agent and the run.
    #[track_caller]
    pub(crate) fn start(&self, run: Value) -> (String, String) {
        let agent =
            format!("/v1/agents/{}", text(&self.post("/v1/agents", json!({}), 201), "agentId"));
        let run = self.post(&format!("{agent}/runs"), run, 202);
        (agent, format!("/v1/runs/{}", text(&run, "runId")))
    }

    #[track_caller]
    pub(crate) fn stream(&self, path: &str, headers: &str) -> Response {
        let response = self.request(&format!("GET {path}/stream"), headers, "").unwrap();
        assert_contains(&response.head, "content-type: text/event-stream");
        response
    }

    /// Waits until the run ends or needs an approval, and returns it.
    #[track_caller]
    pub(crate) fn result(&self, run: &str) -> Value {
        let last = self.stream(run, "").messages().last().unwrap();
        assert_eq!(last.name.as_deref(), Some("result"));
        last.data
    }
}

#[derive(Debug, Default)]
pub(crate) struct Message {
    pub(crate) id: Option<u64>,
    pub(crate) name: Option<String>,
    pub(crate) data: Value,
}

impl Response {
    pub(crate) fn text(mut self) -> io::Result<String> {
        let mut text = String::new();
        self.body.read_to_string(&mut text).map(|_| text)
    }

    #[track_caller]
    pub(crate) fn json(self, expected: u16) -> Value {
        let (status, text) = (self.status, self.text().unwrap());
        assert_eq!(status, expected, "{text}");
        if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() }
    }

    /// Returns the server-sent events, until the connection closes.
    pub(crate) fn messages(self) -> impl Iterator<Item = Message> {
        let mut lines = self.body.lines().map_while(Result::ok);
        std::iter::from_fn(move || {
            let mut message = Message::default();
            loop {
                match lines.next()?.split_once(": ") {
                    Some(("id", id)) => message.id = Some(id.parse().unwrap()),
                    Some(("event", name)) => message.name = Some(name.to_owned()),
                    Some(("data", data)) => message.data = serde_json::from_str(data).unwrap(),
                    None if !message.data.is_null() => return Some(message),
                    _ => {}
                }
            }
        })
    }
}
