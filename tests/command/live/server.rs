//! A stand-in for SpikeGLX's command server, on loopback, with the replies of `Src-remote/CmdServer.cpp`.
//!
//! It has one probe, with four spike-band channels, four of field potentials and a sync word. Its run moves on by a
//! packet of frames whenever a client has caught up, so that nothing depends on the clock.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    ops::Range,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::{COLUMNS, FRAMES, RATE};

pub const PACKET: u64 = 160;
const FIELD_POTENTIAL: i16 = 9_999;
const MOST_ERRORS: usize = 5;

pub struct Run {
    /// `[frame, column]`, as the probe's `.ap.bin` would be.
    frames: Vec<i16>,
    /// The frames that its queue holds.
    pub held: Range<u64>,
    pub is_running: bool,
    pub volts_per_bit: f64,
    pub saved: &'static str,
    pub depth_um: f64,
    pub idle_timeout: Duration,
    /// It hangs up in the middle of the reply with this frame, once.
    pub cut_at: Option<u64>,
    /// A client that asks for the first of these finds that the queue has moved on past them.
    pub lost: Option<Range<u64>>,
    pub idle_hang_ups: usize,
}

impl Run {
    pub fn new(frames: &[i16]) -> Self {
        Self {
            frames: frames.into(),
            held: 0..PACKET,
            is_running: true,
            volts_per_bit: 0.5e-6,
            saved: "0 1 2 3 4 5 6 7 8",
            depth_um: 0.0,
            idle_timeout: Duration::from_secs(10),
            cut_at: None,
            lost: None,
            idle_hang_ups: 0,
        }
    }

    fn fetch(&mut self, first: u64, most: u64, subset: &str) -> Result<Vec<u8>, String> {
        if let Some(lost) = self.lost.take_if(|lost| lost.start <= first) {
            self.held = lost.end - PACKET..lost.end;
        }
        self.is_running &= first < FRAMES;
        if !self.is_running {
            return Err("FETCH: Not running or stream not enabled.".into());
        }
        if first < self.held.start {
            return Err("FETCH: Too late.".into());
        }
        let frames = self.held.end.saturating_sub(first).min(most);
        if frames == 0 {
            self.held.end += PACKET;
        }
        let channels: Vec<usize> = subset.split_terminator('#').map(|channel| channel.parse().unwrap()).collect();
        let mut reply = format!("BINARY_DATA {} {frames} uint64({first})\n", channels.len()).into_bytes();
        for frame in self.frames.chunks(COLUMNS).skip(first as usize).take(frames as usize) {
            let acquired = [&frame[..4], &[FIELD_POTENTIAL; 4], &frame[4..]].concat();
            reply.extend(channels.iter().flat_map(|&channel| acquired[channel].to_le_bytes()));
        }
        Ok(reply)
    }

    fn answer(&mut self, line: &str) -> Result<Vec<u8>, String> {
        let reply = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["ISRUNNING"] => u8::from(self.is_running).to_string(),
            ["GETGEOMMAP", "0"] => {
                let site = |ch| format!("\nch{ch}_s=0\nch{ch}_x=11\nch{ch}_z={}\nch{ch}_u=1", self.depth_um);
                format!("head_partNumber=NP1000\nhead_numShanks=1{}", (0..4).map(site).collect::<String>())
            }
            ["GETSTREAMSAMPLERATE", "2", "0"] => format!("{:.6}", RATE as f64 + 0.25),
            ["GETSTREAMACQCHANS", "2", "0"] => "4 4 1".into(),
            ["GETSTREAMSAVECHANS", "2", "0"] => self.saved.into(),
            ["GETSTREAMI16TOVOLTS", "2", "0", _] => format!("{:e}", self.volts_per_bit),
            ["GETSTREAMSAMPLECOUNT", "2", "0"] => if self.is_running { self.held.end } else { 0 }.to_string(),
            ["FETCH", "2", "0", first, most, subset, "1"] => {
                return self.fetch(first.parse().unwrap(), most.parse().unwrap(), subset);
            }
            [command, "2", ..] => return Err(format!("{command}: imec stream-ip must be in range[0..0].")),
            _ => return Err(format!("CmdWorker: Unknown command [{line}].")),
        };
        Ok(format!("{reply}\n").into_bytes())
    }
}

fn converse(mut stream: TcpStream, run: &Mutex<Run>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(run.lock().unwrap().idle_timeout))?;
    let mut errors = 0;
    for line in BufReader::new(stream.try_clone()?).lines() {
        let mut run = run.lock().unwrap();
        let line = line.inspect_err(|_| run.idle_hang_ups += 1)?;
        let end = run.held.end;
        match run.answer(&line) {
            Ok(reply) if reply.len() > 500 && run.cut_at.take_if(|&mut frame| frame < end).is_some() => {
                return stream.write_all(&reply[..reply.len() / 2]);
            }
            Ok(reply) => {
                stream.write_all(&reply)?;
                stream.write_all(b"OK\n")?;
                errors = 0;
            }
            Err(cause) => {
                stream.write_all(format!("ERROR {cause}\n").as_bytes())?;
                errors += 1;
            }
        }
        if errors == MOST_ERRORS {
            break;
        }
    }
    Ok(())
}

/// Serves a run until the tests end.
pub fn serve(run: Run) -> (SocketAddr, Arc<Mutex<Run>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let run = Arc::new(Mutex::new(run));
    let served = run.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let run = served.clone();
            thread::spawn(move || converse(stream, &run));
        }
    });
    (address, run)
}
