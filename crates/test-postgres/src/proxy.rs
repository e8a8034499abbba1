use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

/// The message that ends a request and, unless something already has, its transaction.
const SYNC: &[u8] = b"S\0\0\0\x04";

/// Relays TCP to a port on loopback, and fails on request. It cannot see into TLS.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    state: Shared,
}

#[derive(Clone, Debug, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// The fault for the next request that holds these bytes.
    armed: Option<(Vec<u8>, Fault)>,
    links: Vec<Link>,
    round_trips: usize,
    closed: bool,
}

#[derive(Debug)]
struct Link {
    sockets: [TcpStream; 2],
    fault: Option<Fault>,
    awaits_reply: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    DropReply,
    WithholdSync,
    Silence,
}

impl Proxy {
    /// Starts one in front of `target_port`.
    pub fn new(target_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("loopback has a port");
        let port = listener.local_addr().expect("a listener has an address").port();
        let state = Shared::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                // If the server is down, the client finds its connection closed.
                shared.link(client, target_port).ok();
            }
        });
        Self { port, state }
    }

    /// Its port on 127.0.0.1. See [`url`](crate::url).
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Delivers the next request that holds `marker`, and closes its connection in place of the reply.
    pub fn drop_reply_to(&self, marker: impl AsRef<[u8]>) {
        self.state.lock().armed = Some((marker.as_ref().to_vec(), Fault::DropReply));
    }

    /// Delivers the next request that holds `marker` but for its closing Sync message, and then
    /// nothing more on that connection: a client that froze at the worst moment.
    pub fn freeze_in(&self, marker: impl AsRef<[u8]>) {
        self.state.lock().armed = Some((marker.as_ref().to_vec(), Fault::WithholdSync));
    }

    /// Whether the fault that was last asked for has happened.
    pub fn has_struck(&self) -> bool {
        self.state.lock().armed.is_none()
    }

    /// Has the connections that are open now stay open and deliver nothing. New ones work.
    pub fn silence(&self) {
        self.state.lock().links.iter_mut().for_each(|link| link.fault = Some(Fault::Silence));
    }

    /// How many times a client has spoken and been answered.
    pub fn round_trips(&self) -> usize {
        self.state.lock().round_trips
    }

    /// How many connections it has taken.
    pub fn connections(&self) -> usize {
        self.state.lock().links.len()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.links.iter().for_each(Link::close);
        // The listening thread needs a connection to wake it.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    fn link(&self, client: TcpStream, target_port: u16) -> io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port))?;
        let mut state = self.lock();
        let id = state.links.len();
        let requests: fn(&mut State, usize, &[u8]) -> usize = State::request;
        for (from, to, judge) in [(&client, &server, requests), (&server, &client, State::reply)] {
            to.set_nodelay(true)?;
            let (shared, mut from, mut to) = (self.clone(), from.try_clone()?, to.try_clone()?);
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 20];
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    let passed = judge(&mut shared.lock(), id, &buffer[..length]);
                    if to.write_all(&buffer[..passed]).is_err() {
                        break;
                    }
                }
                let link = &shared.lock().links[id];
                if link.fault != Some(Fault::Silence) {
                    link.close();
                }
            });
        }
        state.links.push(Link { sockets: [client, server], fault: None, awaits_reply: false });
        Ok(())
    }
}

impl State {
    /// How many of a client's bytes to pass on.
    fn request(&mut self, id: usize, bytes: &[u8]) -> usize {
        let link = &mut self.links[id];
        link.awaits_reply = true;
        let is_marked = |(marker, _): &mut (Vec<u8>, _)| {
            link.fault.is_none() && bytes.windows(marker.len()).any(|window| window == marker)
        };
        if let Some((_, fault)) = self.armed.take_if(is_marked) {
            link.fault = Some(fault);
        }
        match link.fault {
            Some(Fault::Silence) => 0,
            Some(Fault::WithholdSync) if bytes.ends_with(SYNC) => {
                link.fault = Some(Fault::Silence);
                bytes.len() - SYNC.len()
            }
            _ => bytes.len(),
        }
    }

    /// How many of a server's bytes to pass on.
    fn reply(&mut self, id: usize, bytes: &[u8]) -> usize {
        let link = &mut self.links[id];
        self.round_trips += usize::from(std::mem::take(&mut link.awaits_reply));
        if link.fault == Some(Fault::DropReply) {
            link.close();
        }
        if link.fault.is_some() { 0 } else { bytes.len() }
    }
}

impl Link {
    fn close(&self) {
        for socket in &self.sockets {
            socket.shutdown(Shutdown::Both).ok();
        }
    }
}
