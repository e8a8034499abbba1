//! The HTTP server, and its record of the requests that it has received.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use crate::{
    Action, Api, Quirk, Reply, Request, read,
    rules::{self, Signer},
    samples,
    write::{self, Ending},
};

/// A timeout that is long enough that only a failing test reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(5);

/// A mock model provider on a loopback port. It stops serving when it is dropped.
pub struct TestProvider {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Action + Send + Sync>,
    record: Mutex<Record>,
    received: Condvar,
}

#[derive(Default)]
struct Record {
    requests: Vec<Arc<Request>>,
    refusals: Vec<String>,
    connections: usize,
    is_stopped: bool,
}

impl TestProvider {
    /// The API key that [`env`](Self::env) sets. The provider accepts any key, or no key.
    pub const KEY: &str = "sk-test-0123456789abcdef";

    /// Starts a provider that calls `answer` to choose the response to each valid request.
    ///
    /// `answer` runs on the connection's thread, so it may block. If it panics, the request is
    /// recorded as a refusal.
    ///
    /// # Panics
    ///
    /// Panics if no loopback port is available.
    pub fn start<A: Into<Action>>(answer: impl Fn(&Request) -> A + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let address = listener.local_addr().expect("a bound socket has an address");
        let shared = Arc::new(Shared {
            answer: Box::new(move |request| answer(request).into()),
            record: Mutex::default(),
            received: Condvar::new(),
        });
        let provider = Self { address, shared: shared.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.record().is_stopped)
            {
                shared.record().connections += 1;
                let shared = shared.clone();
                // Clients routinely disconnect or are killed, so an error only ends this thread.
                thread::spawn(move || shared.serve(stream));
            }
        });
        provider
    }

    /// Returns the provider's base URL, such as `http://127.0.0.1:4000`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the environment variables that direct every API's requests to this provider.
    pub fn env(&self) -> [(&'static str, String); 4] {
        [
            ("ANTHROPIC_BASE_URL", self.url()),
            ("ANTHROPIC_API_KEY", Self::KEY.to_owned()),
            ("OPENAI_BASE_URL", format!("{}/v1", self.url())),
            ("OPENAI_API_KEY", Self::KEY.to_owned()),
        ]
    }

    /// Returns every request so far in order, including those that were refused.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.record().requests.clone()
    }

    /// Blocks until the request with this [number](Request::number) has arrived, and returns it.
    ///
    /// The first request has the number 1.
    ///
    /// # Panics
    ///
    /// Panics in the same cases as [`wait_until`](Self::wait_until).
    #[track_caller]
    pub fn wait_for(&self, number: usize) -> Arc<Request> {
        self.wait_until(|request| request.number == number)
    }

    /// Blocks until a request satisfies `predicate`, and returns the first one that does.
    ///
    /// # Panics
    ///
    /// Panics if no such request arrives within two minutes, or as soon as any request has been
    /// refused while none satisfies `predicate`.
    #[track_caller]
    pub fn wait_until(&self, predicate: impl Fn(&Request) -> bool) -> Arc<Request> {
        let find = |record: &Record| record.requests.iter().find(|it| predicate(it)).cloned();
        let is_pending = |record: &mut Record| record.refusals.is_empty() && find(record).is_none();
        let waited =
            self.shared.received.wait_timeout_while(self.shared.record(), WAIT_TIMEOUT, is_pending);
        let record = waited.unwrap().0;
        let (found, count) = (find(&record), record.requests.len());
        drop(record);
        let Some(request) = found else {
            panic!("no such request among {count}; refusals: {:#?}", self.refusals());
        };
        request
    }

    /// Returns the number of connections that the provider has accepted.
    pub fn connections(&self) -> usize {
        self.shared.record().connections
    }

    /// Returns the reason for each refusal. Errors that a test requested are not refusals.
    pub fn refusals(&self) -> Vec<String> {
        self.shared.record().refusals.clone()
    }

    /// Returns the [`refusals`](Self::refusals) and forgets them, for a test that expects some.
    pub fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.record().refusals)
    }

    /// Panics if any request was refused.
    #[track_caller]
    pub fn assert_no_refusals(&self) {
        let refusals = self.refusals();
        assert!(refusals.is_empty(), "the provider refused requests: {refusals:#?}");
    }
}

impl Drop for TestProvider {
    fn drop(&mut self) {
        self.shared.record().is_stopped = true;
        // Connect once to wake the listening thread, so that it sees the flag.
        _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut connection = Connection(BufReader::new(stream));
        loop {
            let (target, headers, body) = connection.read_request()?;
            if self.record().is_stopped {
                return Ok(());
            }
            let Some(api) = route(&target) else {
                self.refuse(format!("no API is at {target}"));
                connection.respond(404, &[], b"Not Found")?;
                continue;
            };

            let (conversation, reading) = read::conversation(api, &headers, &body);
            let validation = reading.and_then(|()| rules::check(api, &conversation));
            // The requests that this crate's own tests write by hand have no content type.
            if validation.is_ok() && headers.contains_key("content-type") {
                samples::save(api, &body);
            }
            let request = {
                let mut record = self.record();
                let number = record.requests.len() + 1;
                let request = Request { number, target, headers, body, ..conversation.view(api) };
                let request = Arc::new(request);
                record.requests.push(request.clone());
                request
            };
            self.received.notify_all();

            let answered = validation.and_then(|signer| {
                let action = catch_unwind(AssertUnwindSafe(|| (self.answer)(&request)));
                Ok((action.map_err(|_| "the test's closure panicked")?, signer))
            });
            match answered {
                Ok((action, signer)) => connection.act(action, &request, signer)?,
                Err(reason) => {
                    self.refuse(format!("request {} to {api:?}: {reason}", request.number));
                    connection.respond_with_error(api, 400, &reason, None)?;
                }
            }
        }
    }

    fn refuse(&self, reason: String) {
        self.record().refusals.push(reason);
        self.received.notify_all();
    }
}

/// Returns the API for a path. A gateway's prefix may precede `/v1`, unless it also contains `/v1`.
fn route(target: &str) -> Option<Api> {
    match target.split('?').next()?.split_once("/v1/")?.1 {
        "messages" => Some(Api::Anthropic),
        "chat/completions" => Some(Api::Chat),
        "responses" => Some(Api::Responses),
        _ => None,
    }
}

/// A minimal HTTP/1.1 connection that can stall, truncate or drop a response at a chosen point.
struct Connection(BufReader<TcpStream>);

impl Connection {
    fn read_request(&mut self) -> io::Result<(String, BTreeMap<String, String>, Vec<u8>)> {
        let mut head = Vec::new();
        loop {
            if self.0.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut fields = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut fields);
            match request.parse(&head) {
                Ok(httparse::Status::Partial) => continue,
                Ok(httparse::Status::Complete(_)) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
            let headers: BTreeMap<_, String> = (request.headers.iter())
                .map(|it| (it.name.to_lowercase(), String::from_utf8_lossy(it.value).into()))
                .collect();
            let length = headers.get("content-length").and_then(|it| it.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            self.0.read_exact(&mut body)?;
            return Ok((request.path.unwrap_or_default().to_owned(), headers, body));
        }
    }

    /// Performs `action`. Returning an error closes the connection.
    fn act(&mut self, action: Action, request: &Request, signer: Signer) -> io::Result<()> {
        match action {
            Action::Reply(reply) => self.stream(&reply, request, signer, Ending::Complete)?,
            Action::ErrorMidStream(reply) => self.stream(&reply, request, signer, Ending::Error)?,
            Action::Cut(reply) => self.stream(&reply, request, signer, Ending::None)?,
            Action::Disconnect(reply) => {
                self.stream(&reply, request, signer, Ending::None)?;
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            Action::Stall(reply) => {
                self.stream(&reply, request, signer, Ending::None)?;
                return self.wait_for_disconnect();
            }
            Action::KeepAlive(reply) => {
                self.stream(&reply, request, signer, Ending::None)?;
                let events = write::keep_alive(request.api);
                let chunk = format!("{:x}\r\n{events}\r\n", events.len());
                loop {
                    self.0.get_mut().write_all(chunk.as_bytes())?;
                    thread::sleep(KEEP_ALIVE_INTERVAL);
                }
            }
            Action::Silence => return self.wait_for_disconnect(),
            Action::Held(gate, action) => {
                gate.wait();
                return self.act(*action, request, signer);
            }
            Action::Error { status, message, retry_after } => {
                return self.respond_with_error(request.api, status, &message, retry_after);
            }
            Action::Raw { status, headers, body } => return self.respond(status, &headers, &body),
        }
        self.0.get_mut().write_all(b"0\r\n\r\n")
    }

    /// Sends a streamed response, except for the empty chunk that ends the body.
    fn stream(
        &mut self,
        reply: &Reply,
        request: &Request,
        signer: Signer,
        ending: Ending,
    ) -> io::Result<()> {
        let mut wire = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
            transfer-encoding: chunked\r\n\r\n"
            .to_vec();
        let chunk_bytes = if reply.quirks.contains(&Quirk::ByteByByte) { 1 } else { usize::MAX };
        for event in write::events(reply, request, signer, ending) {
            for chunk in event.as_bytes().chunks(chunk_bytes) {
                write!(wire, "{:x}\r\n", chunk.len())?;
                wire.extend(chunk.iter().chain(b"\r\n"));
            }
        }
        self.0.get_mut().write_all(&wire)
    }

    fn respond_with_error(
        &mut self,
        api: Api,
        status: u16,
        message: &str,
        retry_after: Option<String>,
    ) -> io::Result<()> {
        let mut headers = vec![("content-type".to_owned(), "application/json".to_owned())];
        headers.extend(retry_after.map(|value| ("retry-after".to_owned(), value)));
        self.respond(status, &headers, write::error(api, status, message).to_string().as_bytes())
    }

    fn respond(
        &mut self,
        status: u16,
        headers: &[(String, String)],
        body: &[u8],
    ) -> io::Result<()> {
        let fields: String = headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")).collect();
        let head = format!("HTTP/1.1 {status} \r\n{fields}content-length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())
    }

    fn wait_for_disconnect(&mut self) -> io::Result<()> {
        io::copy(&mut self.0, &mut io::sink()).map(drop)
    }
}
