//! Where the spikes' lines go: to the standard output, on its own thread, and by UDP.

use std::{
    fmt::Write as _,
    io::{self, ErrorKind, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, SyncSender, TrySendError, sync_channel},
    },
    thread::{self, JoinHandle, sleep},
    time::{Duration, Instant},
};

use spikecube_io::feed::Overflow;
use spikecube_sorter::live::LiveSpike;

use crate::{Failure, Result, progress::is_interrupted};

/// The steps whose lines may wait for a reader: a second or more.
const MOST_WAITING: usize = 512;
/// A datagram of this size is not split on Ethernet.
const DATAGRAM_BYTES: usize = 1_400;
const POLL: Duration = Duration::from_millis(1);
/// At the end, a reader that is not waited for has this long to take the rest.
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub fn text(spikes: &[LiveSpike]) -> String {
    let mut text = String::new();
    for LiveSpike { sample, unit, amplitude, .. } in spikes {
        writeln!(text, "{sample}\t{unit}\t{amplitude:.3}").expect("a string takes any text");
    }
    text
}

fn count(lines: &str) -> u64 {
    lines.lines().count() as u64
}

/// What became of some lines.
pub enum Printed {
    Queued,
    Dropped,
    /// The reader has left, or the output has failed.
    Closed,
}

pub struct Printer {
    lines: SyncSender<String>,
    /// The lines that are queued and not yet written.
    waiting: Arc<AtomicU64>,
    thread: JoinHandle<io::Result<()>>,
    overflow: Overflow,
}

fn write_all(lines: &Receiver<String>, waiting: &AtomicU64) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for text in lines {
        out.write_all(text.as_bytes())?;
        out.flush()?;
        waiting.fetch_sub(count(&text), Ordering::Relaxed);
    }
    Ok(())
}

impl Printer {
    pub fn start(overflow: Overflow) -> Self {
        let (lines, queued) = sync_channel(MOST_WAITING);
        let waiting = Arc::<AtomicU64>::default();
        let unwritten = waiting.clone();
        Self { lines, waiting, overflow, thread: thread::spawn(move || write_all(&queued, &unwritten)) }
    }

    fn waits(overflow: Overflow) -> bool {
        overflow == Overflow::Wait && !is_interrupted()
    }

    /// Calls `before_waiting` if it has to wait for the reader.
    pub fn print(&self, mut text: String, before_waiting: impl FnOnce()) -> Printed {
        let lines = count(&text);
        self.waiting.fetch_add(lines, Ordering::Relaxed);
        let mut before_waiting = Some(before_waiting);
        loop {
            text = match self.lines.try_send(text) {
                Ok(()) => return Printed::Queued,
                Err(TrySendError::Disconnected(_)) => return Printed::Closed,
                Err(TrySendError::Full(text)) if Self::waits(self.overflow) => text,
                Err(TrySendError::Full(_)) => {
                    self.waiting.fetch_sub(lines, Ordering::Relaxed);
                    return Printed::Dropped;
                }
            };
            if let Some(call) = before_waiting.take() {
                call();
            }
            sleep(POLL);
        }
    }

    /// Writes what waits, and gives the number of lines that the reader was too slow for. A reader that has left is no fault.
    pub fn finish(self) -> Result<u64> {
        drop(self.lines);
        let begun = Instant::now();
        while !self.thread.is_finished() {
            if !Self::waits(self.overflow) && begun.elapsed() > LAST_CHANCE {
                return Ok(self.waiting.load(Ordering::Relaxed));
            }
            sleep(POLL);
        }
        match self.thread.join() {
            Ok(Err(cause)) if cause.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::other(format!("cannot write to the standard output: {cause}")))
            }
            _ => Ok(0),
        }
    }
}

pub struct Udp(UdpSocket);

impl Udp {
    pub fn open(address: &str) -> Result<Self> {
        let open = || {
            // A name such as localhost may have both kinds of address, and most listeners have only the older.
            let to = address.trim().trim_start_matches("udp://").to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
            let to = to.ok_or(ErrorKind::NotFound)?;
            let socket = match to {
                SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
                SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
            }?;
            socket.connect(to)?;
            socket.set_nonblocking(true)?;
            io::Result::Ok(Self(socket))
        };
        open().map_err(|cause| {
            Failure::bad_input(format!("--udp is {address} ({cause}): give HOST:PORT, as 127.0.0.1:5000"))
        })
    }

    /// Sends whole lines in each datagram, and gives the cause if any could not be sent.
    pub fn send(&self, mut text: &str) -> Option<io::Error> {
        let mut failure = None;
        while !text.is_empty() {
            let end = text[..text.len().min(DATAGRAM_BYTES)].rfind('\n').map_or(text.len(), |last| last + 1);
            let (datagram, rest) = text.split_at(end);
            // A refusal is the answer to an earlier datagram, and keeps this one from going.
            if let Err(cause) = self.0.send(datagram.as_bytes()) {
                failure = self.0.send(datagram.as_bytes()).err().or(Some(cause));
            }
            text = rest;
        }
        failure
    }
}
