//! SpikeGLX's command server as the source.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
    time::Duration,
};

use spikecube_io::{
    feed::{Arrival, Feed, FeedOptions, SpikeGlx},
    sort_model,
};

use super::{
    FRAME_BYTES, Rig, run,
    server::{PACKET, Run, serve},
};
use crate::{Case, cases, lab::Lab};

pub const HOST_CASES: &[Case] = cases![
    a_run_is_sorted_through_a_lost_connection_and_lost_frames,
    an_idle_client_connects_again_and_loses_nothing,
    another_run_or_another_server_is_refused,
];

fn a_run_is_sorted_through_a_lost_connection_and_lost_frames(lab: &Lab) {
    let rig = Rig::new(lab);
    let lost = 150 * PACKET..180 * PACKET;
    let mut acquired = Run::new(&rig.frames);
    acquired.held = 0..10 * PACKET;
    acquired.cut_at = Some(60 * PACKET);
    acquired.lost = Some(lost.clone());
    let (address, _) = serve(acquired);
    let ended = run(lab, &format!("--from spikeglx://{address} --max-lag 60 --out out"));
    ended.expect(0, &["ended: SpikeGLX's run has ended"]);
    rig.assert_found(&ended.stdout, |frame| frame >= 10 * PACKET && !lost.contains(&frame));
    let result = lab.result(ended, "out");
    result.assert_warns(&["the connection was lost 1 time"]);
    result.assert_warns(&["the source lost 4800 frames, in 1 gap"]);
    assert_eq!(result.summary["blanked"], serde_json::json!([[lost.start, lost.end]]));
}

fn an_idle_client_connects_again_and_loses_nothing(lab: &Lab) {
    let rig = Rig::new(lab);
    let mut acquired = Run::new(&rig.frames);
    acquired.idle_timeout = Duration::from_millis(500);
    let (address, served) = serve(acquired);
    let model = sort_model::read(lab.path("model")).unwrap();
    let mut feed = SpikeGlx::connect(&address.to_string(), &model, &FeedOptions::default()).unwrap();
    let mut next =
        || std::iter::repeat_with(|| feed.next().unwrap()).find(|arrival| *arrival != Arrival::Nothing).unwrap();
    let packet = |first: u64| {
        let bytes = rig.bytes()[first as usize * FRAME_BYTES..][..PACKET as usize * FRAME_BYTES].to_vec();
        Arrival::Frames { first, bytes }
    };
    assert_eq!(next(), packet(PACKET));
    while served.lock().unwrap().idle_hang_ups == 0 {
        thread::sleep(Duration::from_millis(10));
    }
    assert!(matches!(next(), Arrival::Disconnected(_)));
    assert_eq!(next(), packet(2 * PACKET));

    // Another run counts from 0 again.
    served.lock().unwrap().held = 0..0;
    assert_eq!(next(), Arrival::End(Some("SpikeGLX's run has ended, or begun again".into())));
}

fn another_run_or_another_server_is_refused(lab: &Lab) {
    let rig = Rig::new(lab);
    let refused = |change: fn(&mut Run), flags: &str, words: &str| {
        let mut acquired = Run::new(&rig.frames);
        change(&mut acquired);
        run(lab, &format!("--from spikeglx://{} {flags}", serve(acquired).0)).expect(2, &[words]);
    };
    refused(|run| run.is_running = false, "", "start a run");
    refused(|run| run.saved = "0 1 2 8", "", "has 4 columns, and the model is for 5");
    refused(|run| run.volts_per_bit = 1e-6, "", "another gain on channel 0");
    refused(|run| run.depth_um = 3_840.0, "", "load the IMRO table");
    refused(|_| {}, "--stream imec1", "stream-ip must be in range");
    refused(|_| {}, "--stream ProbeA", "name one as imec0");

    for (reply, words) in [("hello\nOK\n", "as SpikeGLX would not"), ("", "enable its command server")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            stream.read_exact(&mut [0; "ISRUNNING\n".len()])?;
            stream.write_all(reply.as_bytes())
        });
        run(lab, &format!("--from spikeglx://{address}")).expect(2, &[words]);
        server.join().unwrap().unwrap();
    }
}
