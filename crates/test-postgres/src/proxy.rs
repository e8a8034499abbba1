use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use socket2::SockRef;

/// PostgreSQL's Sync message, which ends a request and any implicit transaction.
const SYNC: &[u8] = b"S\0\0\0\x04";

/// A TCP proxy to a loopback port that counts round trips, and injects delays and faults on demand.
/// It cannot inspect TLS traffic.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    state: Shared,
}

#[derive(Clone, Debug, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// The fault to inject into the next request that contains these bytes.
    armed: Option<(Vec<u8>, Fault)>,
    links: Vec<Link>,
    round_trips: usize,
    /// The length of the longest chain of round trips whose last reply has been delivered.
    sequential_round_trips: usize,
    /// The least time from a request to its reply.
    delay: Duration,
    closed: bool,
    /// The limit on each direction of each connection, in bytes per second.
    rate: Option<usize>,
    /// The total of the bytes that clients have sent.
    request_bytes: usize,
}

#[derive(Debug)]
struct Link {
    sockets: [TcpStream; 2],
    fault: Option<Fault>,
    awaits_reply: bool,
    /// When the client last sent data.
    requested_at: Instant,
    /// The place of the latest request in its chain of round trips.
    depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    DropReply,
    WithholdSync,
    Silence,
}

impl Proxy {
    /// Starts a proxy that forwards connections to `target_port`.
    pub fn new(target_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("loopback has a port");
        // Linux grows an unlimited buffer to many megabytes, which would hide a throttled link from
        // the client. Accepted connections inherit the limit.
        SockRef::from(&listener).set_recv_buffer_size(256 << 10).expect("the buffer can be set");
        let port = listener.local_addr().expect("a listener has an address").port();
        let state = Shared::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                // If the server is down, the client's connection is simply closed.
                shared.link(client, target_port).ok();
            }
        });
        Self { port, state }
    }

    /// Returns the proxy's port on 127.0.0.1. See [`url`](crate::url).
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Delivers the next request that contains `marker`, but closes the connection instead of
    /// delivering the reply.
    pub fn drop_reply_to(&self, marker: impl AsRef<[u8]>) {
        self.state.lock().armed = Some((marker.as_ref().to_vec(), Fault::DropReply));
    }

    /// Delivers the next request that contains `marker` without its final Sync message, and then
    /// delivers nothing more on that connection.
    ///
    /// This simulates a client that freezes while its transaction is still open.
    pub fn freeze_in(&self, marker: impl AsRef<[u8]>) {
        self.state.lock().armed = Some((marker.as_ref().to_vec(), Fault::WithholdSync));
    }

    /// Returns whether the most recently requested fault has been injected.
    pub fn has_struck(&self) -> bool {
        self.state.lock().armed.is_none()
    }

    /// Stops forwarding data on the existing connections without closing them. New connections
    /// work.
    pub fn silence(&self) {
        self.state.lock().links.iter_mut().for_each(|link| link.fault = Some(Fault::Silence));
    }

    /// Limits each direction of each connection to `bytes_per_second`.
    pub fn throttle(&self, bytes_per_second: usize) {
        self.state.lock().rate = Some(bytes_per_second);
    }

    /// Holds back each reply until `round_trip` has passed since its request.
    pub fn delay(&self, round_trip: Duration) {
        self.state.lock().delay = round_trip;
    }

    /// Returns the number of bytes that the proxy has read from its clients.
    pub fn request_bytes(&self) -> usize {
        self.state.lock().request_bytes
    }

    /// Returns the number of times that a client has sent data and the server has replied.
    pub fn round_trips(&self) -> usize {
        self.state.lock().round_trips
    }

    /// Returns the length of the longest chain of round trips, over all connections, in which each
    /// request was sent after the previous reply. This is what distance multiplies.
    ///
    /// Requests that overlap count once. Set a [`delay`](Self::delay) so that concurrent requests
    /// do overlap. TCP handshakes are not counted.
    pub fn sequential_round_trips(&self) -> usize {
        self.state.lock().sequential_round_trips
    }

    /// Returns the number of connections that the proxy has opened to the server.
    pub fn connections(&self) -> usize {
        self.state.lock().links.len()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.links.iter().for_each(Link::close);
        // Connect once to wake the listening thread, so that it sees the flag.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the lock is not poisoned")
    }

    fn link(&self, client: TcpStream, target_port: u16) -> io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port))?;
        let mut state = self.lock();
        let id = state.links.len();
        for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
            to.set_nodelay(true)?;
            let (shared, mut from, mut to) = (self.clone(), from.try_clone()?, to.try_clone()?);
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 20];
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    let forwarded = if is_reply {
                        shared.hold_reply(id);
                        shared.lock().reply(id, &buffer[..length])
                    } else {
                        shared.lock().request(id, &buffer[..length])
                    };
                    let rate = shared.lock().rate;
                    if forward(&buffer[..forwarded], &mut to, rate).is_err() {
                        break;
                    }
                }
                let link = &shared.lock().links[id];
                if link.fault != Some(Fault::Silence) {
                    link.close();
                }
            });
        }
        state.links.push(Link {
            sockets: [client, server],
            fault: None,
            awaits_reply: false,
            requested_at: Instant::now(),
            depth: 0,
        });
        Ok(())
    }

    /// Waits until the reply to a link's latest request is due, and adds it to its chain.
    fn hold_reply(&self, id: usize) {
        let state = self.lock();
        let link = &state.links[id];
        let (left, depth) = (state.delay.saturating_sub(link.requested_at.elapsed()), link.depth);
        drop(state);
        thread::sleep(left);
        let mut state = self.lock();
        state.sequential_round_trips = state.sequential_round_trips.max(depth);
    }
}

/// Writes `bytes`, at no more than `rate` bytes per second if that is set.
fn forward(bytes: &[u8], to: &mut TcpStream, rate: Option<usize>) -> io::Result<()> {
    let Some(rate) = rate else { return to.write_all(bytes) };
    bytes.chunks(rate.div_ceil(50)).try_for_each(|chunk| {
        thread::sleep(Duration::from_secs_f64(chunk.len() as f64 / rate as f64));
        to.write_all(chunk)
    })
}

impl State {
    /// Processes data from a client, and returns how many of the bytes to forward.
    fn request(&mut self, id: usize, bytes: &[u8]) -> usize {
        self.request_bytes += bytes.len();
        let link = &mut self.links[id];
        link.awaits_reply = true;
        link.requested_at = Instant::now();
        link.depth = self.sequential_round_trips + 1;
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

    /// Processes data from the server, and returns how many of the bytes to forward.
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
