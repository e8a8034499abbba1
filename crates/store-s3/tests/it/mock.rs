//! A loopback server that stands in for AWS's services.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

pub(crate) struct Mock {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// Starts a server that gives `answer` each request's first line and headers. Requests must
    /// have no body.
    pub(crate) fn start(answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request = lines.take_while(|it| !it.is_empty()).collect::<Vec<_>>().join("\n");
                let (status, body) = answer(&request);
                seen.lock().unwrap().push(request);
                let headers = format!("connection: close\r\ncontent-length: {}", body.len());
                write!(stream, "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").ok();
            }
        });
        Self { url, requests }
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

pub(crate) fn empty_listing() -> (u16, String) {
    (200, "<ListBucketResult></ListBucketResult>".to_owned())
}
