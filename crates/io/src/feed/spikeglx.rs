//! Frames from SpikeGLX's command server, as `Src-remote/CmdServer.cpp` in billkarsh/SpikeGLX serves them.
//!
//! A command is a line. Its reply is any lines, or for `FETCH` a line and the frames, and then `OK`; or it is one line that
//! starts with `ERROR`. The server hangs up after five errors in a row, and on a client that has been silent for a while.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    str::FromStr,
    thread::sleep,
    time::{Duration, Instant},
};

use spikecube_model::{SampleType, SortModel, SourceInfo};

use super::{Arrival, Feed, FeedOptions, layout, longest_block};
use crate::{Error, Result, files::excerpt};

const DEFAULT_PORT: u16 = 4142;
/// The longest wait for a connection or for a reply; and the pause before connecting again.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(50);
/// The server itself waits a little before it replies with no frames; an older one does not.
const POLL: Duration = Duration::from_micros(250);
/// No reply of the server has longer lines, or more.
const LONGEST_LINE: u64 = 1 << 16;
const MOST_LINES: usize = 1 << 16;
/// A channel this far from the model's is on another electrode. Programs differ by less in where depth counts from.
const ELSEWHERE_UM: f64 = 250.0;

/// The server's numbers for the kinds of stream.
const NIDQ: u8 = 0;
const OBX: u8 = 1;
const IMEC: u8 = 2;

/// Why a command has no result.
enum Fault {
    /// What followed `ERROR`.
    Refused(String),
    /// A reply that the server would not give.
    Garbled(String),
    Lost(io::Error),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Lost(match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => io::Error::new(ErrorKind::TimedOut, "it does not reply"),
            ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::UnexpectedEof, "it has hung up"),
            _ => cause,
        })
    }
}

impl Fault {
    fn explained(self, address: &str) -> Error {
        Error::invalid(match self {
            Self::Refused(cause) => {
                format!("SpikeGLX at {address} says {}: start a run with that stream", excerpt(&cause))
            }
            Self::Garbled(reply) => {
                format!("{address} replies {}, as SpikeGLX would not: check the port", excerpt(&reply))
            }
            Self::Lost(cause) => format!(
                "cannot reach SpikeGLX at {address} ({cause}): enable its command server, under Options, and check the address"
            ),
        })
    }
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(addresses: &[SocketAddr]) -> Result<Self, Fault> {
        let mut stream = Err(ErrorKind::NotFound.into());
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(address, REPLY_TIMEOUT));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn send(&mut self, command: &str) -> Result<(), Fault> {
        Ok(self.0.get_mut().write_all(format!("{command}\n").as_bytes())?)
    }

    fn line(&mut self) -> Result<String, Fault> {
        let mut bytes = Vec::new();
        self.0.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)?;
        let line = String::from_utf8_lossy(&bytes).trim().to_owned();
        match line.strip_prefix("ERROR") {
            _ if bytes.len() as u64 == LONGEST_LINE => Err(Fault::Garbled(line)),
            _ if bytes.last() != Some(&b'\n') => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Some(cause) => Err(Fault::Refused(cause.trim().into())),
            None => Ok(line),
        }
    }

    /// The lines of the reply.
    fn ask(&mut self, command: &str) -> Result<Vec<String>, Fault> {
        self.send(command)?;
        let mut lines = Vec::new();
        while lines.len() < MOST_LINES {
            match self.line() {
                Ok(line) if line == "OK" => return Ok(lines),
                line => lines.push(line?),
            }
        }
        Err(Fault::Garbled(lines.swap_remove(0)))
    }

    /// The numbers of the reply, of which there is one at least.
    fn numbers<T: FromStr>(&mut self, command: &str) -> Result<Vec<T>, Fault> {
        let reply = self.ask(command)?.join(" ");
        let numbers: Option<Vec<T>> = reply.split_whitespace().map(|word| word.parse().ok()).collect();
        numbers.filter(|numbers| !numbers.is_empty()).ok_or(Fault::Garbled(reply))
    }

    /// The frames that a `FETCH` of at most `most` from `first` on gives, each of `columns`.
    fn frames(&mut self, first: u64, most: u64, columns: usize) -> Result<Vec<u8>, Fault> {
        let header = self.line()?;
        let fields = header.strip_prefix(&format!("BINARY_DATA {columns} "));
        let frames = fields.and_then(|fields| fields.strip_suffix(&format!(" uint64({first})"))?.parse().ok());
        let frames: u64 = frames.filter(|&frames| frames <= most).ok_or(Fault::Garbled(header))?;
        let mut bytes = vec![0; frames as usize * columns * SampleType::I16.bytes()];
        self.0.read_exact(&mut bytes)?;
        match self.line()? {
            line if line == "OK" => Ok(bytes),
            line => Err(Fault::Garbled(line)),
        }
    }
}

/// A stream as the server counts it.
#[derive(Clone, Copy)]
struct StreamId {
    kind: u8,
    index: u32,
}

impl StreamId {
    fn named(name: &str) -> Result<Self> {
        let lower = name.trim().to_lowercase();
        let numbered = |prefix: &str, kind: u8| {
            let index = lower.strip_prefix(prefix)?.trim_end_matches(".ap").parse().ok()?;
            Some(Self { kind, index })
        };
        let nidq = (lower == "nidq").then_some(Self { kind: NIDQ, index: 0 });
        nidq.or_else(|| numbered("imec", IMEC)).or_else(|| numbered("obx", OBX)).ok_or_else(|| {
            Error::invalid(format!("SpikeGLX has no stream {}: name one as imec0, obx0 or nidq", excerpt(name)))
        })
    }

    fn command(self, name: &str) -> String {
        format!("{name} {} {}", self.kind, self.index)
    }
}

/// What the server says of a stream.
struct Described {
    sample_rate: f64,
    /// The acquired channel in each column of the file that it would save: a probe's `.ap.bin`.
    saved: Vec<usize>,
    /// For each of the model's channels that is saved.
    uv_per_bit: Vec<f64>,
    /// Keys such as `ch5_z`; none unless it is a probe's stream.
    geometry: HashMap<String, f64>,
}

impl Described {
    fn ask(connection: &mut Connection, stream: StreamId, columns: &[usize]) -> Result<Self, Fault> {
        let sample_rate = connection.numbers(&stream.command("GETSTREAMSAMPLERATE"))?[0];
        let mut saved: Vec<usize> = connection.numbers(&stream.command("GETSTREAMSAVECHANS"))?;
        let mut geometry = HashMap::new();
        if stream.kind == IMEC {
            if let [spike_band, field_band, ..] = connection.numbers::<usize>(&stream.command("GETSTREAMACQCHANS"))?[..]
            {
                saved.retain(|&channel| channel < spike_band || channel - spike_band >= field_band);
            }
            let lines = match connection.ask(&format!("GETGEOMMAP {}", stream.index)) {
                // Older releases lack the command.
                Err(Fault::Refused(_)) => Vec::new(),
                lines => lines?,
            };
            let entry =
                |line: &String| line.split_once('=').and_then(|(key, value)| Some((key.into(), value.parse().ok()?)));
            geometry = lines.iter().filter_map(entry).collect();
        }
        let mut uv_per_bit = Vec::new();
        for channel in columns.iter().filter_map(|&column| saved.get(column)) {
            let volts: f64 = connection.numbers(&format!("{} {channel}", stream.command("GETSTREAMI16TOVOLTS")))?[0];
            uv_per_bit.push(1e6 * volts);
        }
        Ok(Self { sample_rate, saved, uv_per_bit, geometry })
    }

    /// Fails unless it is what the model is for. `columns` are those that were asked for.
    fn info(&self, model: &SortModel, columns: Vec<usize>) -> Result<SourceInfo> {
        let mut seen = SourceInfo::new(self.sample_rate, 0, self.saved.len(), SampleType::I16)?;
        seen.channels = columns.into_iter().take(self.uv_per_bit.len()).collect();
        seen.uv_per_bit = Some(self.uv_per_bit.clone());
        let info = layout::within(model, &seen)?;
        let preprocessing = &model.preprocessing;
        for channel in preprocessing.channels.iter().filter(|_| preprocessing.is_placed) {
            let [_, own_um] = preprocessing.probe.positions()[channel.index];
            let acquired = self.saved[channel.column];
            if let Some(depth_um) =
                self.geometry.get(&format!("ch{acquired}_z")).filter(|&um| (um - own_um).abs() > ELSEWHERE_UM)
            {
                return Err(Error::invalid(format!(
                    "channel {acquired} is at a depth of {depth_um} µm, and in the model at {own_um} µm: load the IMRO table of \
                     the model's recording"
                )));
            }
        }
        Ok(info)
    }
}

/// One stream of a run that SpikeGLX is acquiring, with the channels that it saves, from the first call on.
///
/// Frames have SpikeGLX's own numbers, which count from the start of the run. A lost connection is made again, and picks
/// up where it left off unless the server no longer has those frames. It only reads: the run is never started or changed.
pub struct SpikeGlx {
    address: String,
    addresses: Vec<SocketAddr>,
    connection: Option<Connection>,
    stream: StreamId,
    /// The channels, as `FETCH` takes them.
    subset: String,
    info: SourceInfo,
    timeout: Duration,
    /// `None` where the server's newest frame is to be next.
    next: Option<u64>,
    /// The end of the frames that were given.
    given: u64,
    /// Since when no frames have come, and whether the connection was lost in that time.
    silent: Option<Instant>,
    is_lost: bool,
}

impl SpikeGlx {
    /// Asks the server at `address`, which is `HOST` or `HOST:PORT`, about its stream.
    ///
    /// Fails if it cannot be reached or is not running, and on a rate, channels, gains or depths that are not the model's.
    pub fn connect(address: &str, model: &SortModel, options: &FeedOptions) -> Result<Self> {
        let stream = StreamId::named(options.stream.as_deref().unwrap_or("imec0"))?;
        let addresses = address.to_socket_addrs().or_else(|_| (address, DEFAULT_PORT).to_socket_addrs());
        let unknown =
            |cause| Error::invalid(format!("{} is no address ({cause}): give HOST or HOST:PORT", excerpt(address)));
        let addresses: Vec<SocketAddr> = addresses.map_err(unknown)?.collect();
        let columns: Vec<usize> = model.preprocessing.channels.iter().map(|channel| channel.column).collect();
        let describe = || {
            let mut connection = Connection::open(&addresses)?;
            if connection.numbers::<u8>("ISRUNNING")? == [0] {
                return Err(Fault::Refused("Not running".into()));
            }
            Described::ask(&mut connection, stream, &columns)
        };
        let described = describe().map_err(|fault| fault.explained(address))?;
        let info = described.info(model, columns);
        Ok(Self {
            info: info.map_err(|cause| Error::invalid(format!("SpikeGLX at {address}: {cause}")))?,
            subset: described.saved.iter().map(|channel| format!("{channel}#")).collect(),
            address: address.into(),
            // The server would hang up on this one if the kernels took long to compile.
            connection: None,
            timeout: options.timeout,
            next: None,
            given: 0,
            silent: None,
            is_lost: false,
            addresses,
            stream,
        })
    }

    fn fetch(&mut self) -> Result<Arrival, Fault> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(&self.addresses)?),
        };
        let count = self.stream.command("GETSTREAMSAMPLECOUNT");
        let first = match self.next {
            Some(next) => next,
            None => *self.next.insert(connection.numbers::<u64>(&count)?[0].max(self.given)),
        };
        let most = longest_block(&self.info);
        connection.send(&format!("{} {first} {most} {} 1", self.stream.command("FETCH"), self.subset))?;
        let bytes = connection.frames(first, most, self.info.stored_channels)?;
        if bytes.is_empty() {
            if connection.numbers::<u64>(&count)?[0] < first {
                return Ok(Arrival::End(Some("SpikeGLX's run has ended, or begun again".into())));
            }
            sleep(POLL);
            return Ok(Arrival::Nothing);
        }
        self.given = first.saturating_add((bytes.len() / self.info.frame_bytes()) as u64);
        self.next = Some(self.given);
        self.silent = None;
        self.is_lost = false;
        Ok(Arrival::Frames { first, bytes })
    }
}

impl Feed for SpikeGlx {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next(&mut self) -> Result<Arrival> {
        if self.silent.get_or_insert_with(Instant::now).elapsed() > self.timeout {
            let Self { address, timeout, .. } = self;
            let lost = format!("SpikeGLX at {address} has been out of reach for {timeout:?}");
            return match self.is_lost {
                true => Err(Error::io(lost, ErrorKind::TimedOut.into())),
                false => Ok(Arrival::End(Some(format!("SpikeGLX has had no frames for {timeout:?}")))),
            };
        }
        match self.fetch() {
            Ok(arrival) => Ok(arrival),
            Err(Fault::Refused(cause)) if cause.contains("Too late") => {
                self.next = None;
                Ok(Arrival::Nothing)
            }
            Err(Fault::Refused(cause)) if cause.contains("Not running") => {
                Ok(Arrival::End(Some("SpikeGLX's run has ended".into())))
            }
            Err(Fault::Lost(cause)) => {
                self.connection = None;
                if !std::mem::replace(&mut self.is_lost, true) {
                    return Ok(Arrival::Disconnected(cause.to_string()));
                }
                sleep(RETRY);
                Ok(Arrival::Nothing)
            }
            Err(fault) => Err(fault.explained(&self.address)),
        }
    }
}
