//! From frames to traces.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::ingest::{Column, Ingest, Raw};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, download, for_devices, for_floats, integers, property};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, picks_and_scales_columns);
    for_devices!(suite, reads_each_type_to_its_limits, refuses_bad_columns);
}

fn picks_and_scales_columns<F: Real>(device: &Device) -> Outcome {
    let channels = prop_oneof![0..5usize, 63..131usize];
    property(10, (channels, 1..140usize, prop_oneof![0..3usize, 60..1100usize]), |(channels, stored, samples)| {
        let raw = integers(1, samples * stored, -500..=500);
        let columns: Vec<_> =
            (0..channels).map(|c| Column::new(c * 7 % stored, (c % 5) as f64, [0.5, -2.0, 1.0][c % 3])).collect();
        let frames: Vec<_> = raw.iter().map(|&value| value as i16).collect();
        let frames = Buffer::from_slice(device, [samples, stored], &frames)?;
        let traces = Ingest::<F>::new(device, stored, &columns)?.apply(&frames)?;
        let trace =
            |c: &Column| raw.chunks(stored).map(|frame| (frame[c.index] - c.offset) * c.gain).collect::<Vec<_>>();
        assert_eq!(traces.shape(), [channels, samples]);
        assert_close(&download(&traces)?, &columns.iter().flat_map(trace).collect::<Vec<_>>(), 0.0);
        Ok(())
    })
}

fn reads_each_type_to_its_limits(device: &Device) -> Outcome {
    fn check<T: Raw>(device: &Device, raw: [T; 3], expected: [f64; 3]) -> Outcome {
        let ingest = Ingest::<f32>::new(device, 1, &[Column::new(0, 0.0, 1.0)])?;
        assert_close(&download(&ingest.apply(&Buffer::from_slice(device, [3, 1], &raw)?)?)?, &expected, 0.0);
        Ok(())
    }
    check(device, [i16::MIN, -1, i16::MAX], [-32_768.0, -1.0, 32_767.0])?;
    check(device, [0, 32_768, u16::MAX], [-32_768.0, 0.0, 32_767.0])?;
    check(device, [i32::MIN, -1, 1 << 24], [-2_147_483_648.0, -1.0, 16_777_216.0])?;
    check(device, [0.25, f32::NAN, f32::NEG_INFINITY], [0.25, f64::NAN, f64::NEG_INFINITY])
}

fn refuses_bad_columns(device: &Device) -> Outcome {
    let refusal = |column| Ingest::<f32>::new(device, 4, &[column]).unwrap_err().to_string();
    assert_eq!(refusal(Column::new(4, 0.0, 1.0)), "channel 0 is in column 4, but a frame has 4, counted from 0");
    assert!(refusal(Column::new(0, f64::NAN, 1.0)).contains("must be finite"));
    assert!(refusal(Column::new(0, 0.0, 1e300)).contains("must be finite in f32"));
    let narrow = Ingest::<f32>::new(device, 4, &[])?.apply(&Buffer::<i16, 2>::zeros(device, [2, 3])?).unwrap_err();
    assert_eq!(narrow.to_string(), "frames: the shape is [2, 3], but [2, 4] is needed");
    Ok(())
}
