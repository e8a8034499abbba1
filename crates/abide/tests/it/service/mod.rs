//! `abide serve`, through HTTP as it is on the wire.

mod client_tools;
mod deployments;
mod dev;
mod guards;
mod limits;
mod runs;
mod tokens;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::support::*;

const TOKEN: &str = "a-token-for-these-tests";
/// A reply that has not come by now is not coming.
const PATIENCE: Duration = Duration::from_secs(120);

/// Starts the server on a free port.
fn serve(sandbox: &Sandbox, flags: &[&str]) -> (Process, Client) {
    let command = sandbox.abide(["serve", "--listen", "127.0.0.1:0"]).args(flags);
    let mut server = command.env("ABIDE_TOKEN", TOKEN).spawn();
    let client = Client::at(&link(&mut server));
    (server, client)
}

fn link(server: &mut Process) -> String {
    server.wait_for_output("serving");
    server.printed().lines().next().unwrap().to_owned()
}

/// Speaks HTTP/1.0, so that a body ends with its connection.
#[derive(Clone)]
struct Client {
    address: String,
    token: String,
}

struct Response {
    status: u16,
    head: String,
    body: BufReader<TcpStream>,
}

impl Client {
    fn at(link: &str) -> Self {
        let (address, fragment) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Self {
            address: address.into(),
            token: fragment.strip_prefix("#token=").unwrap_or(TOKEN).into(),
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(&self.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket)
    }

    /// Sends these bytes and no others.
    fn raw(&self, request: &str) -> io::Result<Response> {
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

    /// Sends `route`, as in `GET /v1/info`, with the token. Each of `headers` ends its own line.
    fn request(&self, route: &str, headers: &str, body: &str) -> io::Result<Response> {
        let (token, length) = (&self.token, body.len());
        let headers =
            format!("authorization: Bearer {token}\r\ncontent-length: {length}\r\n{headers}");
        self.raw(&format!("{route} HTTP/1.0\r\n{headers}\r\n{body}"))
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.request(&format!("GET {path}"), "", "").unwrap().json(200)
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value, status: u16) -> Value {
        self.request(&format!("POST {path}"), "", &body.to_string()).unwrap().json(status)
    }

    /// Gives a new agent its first prompt, and returns the paths of the agent and the run.
    #[track_caller]
    fn start(&self, run: Value) -> (String, String) {
        let agent =
            format!("/v1/agents/{}", text(&self.post("/v1/agents", json!({}), 201), "agentId"));
        let run = self.post(&format!("{agent}/runs"), run, 202);
        (agent, format!("/v1/runs/{}", text(&run, "runId")))
    }

    #[track_caller]
    fn stream(&self, path: &str, headers: &str) -> Response {
        let response = self.request(&format!("GET {path}/stream"), headers, "").unwrap();
        assert_contains(&response.head, "content-type: text/event-stream");
        response
    }

    /// The run, once it has ended or waits for a person.
    #[track_caller]
    fn result(&self, run: &str) -> Value {
        let last = self.stream(run, "").messages().last().unwrap();
        assert_eq!(last.name.as_deref(), Some("result"));
        last.data
    }
}

#[derive(Debug, Default)]
struct Message {
    id: Option<u64>,
    name: Option<String>,
    data: Value,
}

impl Response {
    fn text(mut self) -> io::Result<String> {
        let mut text = String::new();
        self.body.read_to_string(&mut text).map(|_| text)
    }

    #[track_caller]
    fn json(self, expected: u16) -> Value {
        let (status, text) = (self.status, self.text().unwrap());
        assert_eq!(status, expected, "{text}");
        if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() }
    }

    /// Server-sent events, until the connection ends.
    fn messages(self) -> impl Iterator<Item = Message> {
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
