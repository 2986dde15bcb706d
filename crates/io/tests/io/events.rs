use spikecube_io::{
    events::{self, Event},
    npy,
};

use super::*;

fn table(text: impl AsRef<[u8]>) -> Result<Vec<Event>> {
    events::read(Scratch::new().put("events.csv", text))
}

fn array<T: npy::Element>(shape: &[usize], values: &[T]) -> Result<Vec<Event>> {
    let scratch = Scratch::new();
    let path = scratch.path().join("events.NPY");
    npy::write(&path, shape, values).unwrap();
    events::read(path)
}

fn lasting(duration_s: f64, onsets: &[f64]) -> Vec<Event> {
    onsets.iter().map(|&onset_s| Event { onset_s, duration_s }).collect()
}

#[test]
fn onsets_are_read_however_they_are_saved() {
    for text in [
        "12\n1.5",
        "\u{feff}Laser onsets of day 2\r\n\r\n1.5\r\n12\r\n\r\n",
        "# from the rig\n1.500000e+00\n1.200000e+01\n",
        "TIME\r1,5\r12\r",
        "\"1,5\"\n12",
        "Stim time (ms)\n1500\n12000",
        ",timestamps\n0,1.5\n1,12",
        "label;sample;Time [s]\nblue;45000;1,5\nred;360000;12",
        "1.5,blue light\n12,red light",
        "onset\tduration\tresponse_time\n1.5\tn/a\t0.3\n12\t\t0.4",
    ] {
        assert_eq!(table(text).expect(text), lasting(0.0, &[1.5, 12.0]), "{text}");
    }
    assert_eq!(table("1, 2.5, 3, 4\n").unwrap(), lasting(0.0, &[1.0, 2.5, 3.0, 4.0]));
}

#[test]
fn durations_are_read_however_they_are_saved() {
    let wide: Vec<_> = "\u{feff}onset\tdur\n1.5\t0.25\n12\t0.25".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(table(wide).unwrap(), lasting(0.25, &[1.5, 12.0]));
    for text in [
        "1.5,0.25\n12,0.25",
        "Light of day 2\n1,5 0,25\n12 0,25",
        "1.5\t0.25\tblue\n12\t0.25\tred",
        "Mouse 12, day 2;;\r\n;;\r\nOnset;Duration;\r\n1,5;0,25;\r\n;;\r\n12;0,25;\r\n",
        "Mouse,12\nday,2\n\nonset,duration\n1.5,0.25\n12,0.25",
        "trial,StopTime,StartTime\n1,12.25,12\ntrial,StopTime,StartTime\n2,1.75,1.5",
        "# onset (s) width (ms)\n1.5 250\n12  250",
        "# start,end\n1.5,1.75\n12,12.25",
        "laser_on|laser_off\n# blue\n1.5|1.75\n12|12.25",
    ] {
        assert_eq!(table(text).expect(text), lasting(0.25, &[1.5, 12.0]), "{text}");
    }
    assert_eq!(table("onset,duration\n10,1\n20,1").unwrap(), lasting(1.0, &[10.0, 20.0]));
    assert_eq!(table("onset\tduration\n12.340\t0").unwrap(), lasting(0.0, &[12.34]));
}

#[test]
fn a_table_in_doubt_is_refused_with_the_cause() {
    for (text, cause) in [
        ("1.5,1.75\n12,12.25", "looks like end times"),
        ("0,0.5\n1,0.6\n2,0.7", "could count the rows"),
        ("Laser onsets\n10,1\n20,1", "line 2: 10,1 could be one number or two"),
        ("onset\n1,500\n12,250", "line 2: 1,500 could be thousands"),
        ("1.5,0.1,3\n2.5,0.1,3", "not clear what the columns are"),
        ("onset,duration\n1,5,0,25", "line 2: it has more numbers"),
        ("trial,power\n1,2.5", "line 1: no column of onsets"),
        ("offset\n1.5", "no column of onsets"),
        ("tone_onset,laser_onset\n1,2", "\"tone_onset\" and \"laser_onset\""),
        ("Stimulus times\n1.5 0.25", "a title or the names of two columns"),
        ("sample\n45000", "counts samples"),
        ("onset,offset\n12,0.25", "line 2: the event ends at 0.25 s"),
        ("nan\n2", "line 1: the onset is \"nan\""),
        ("onset\nnan\n2", "line 2: the onset is \"nan\""),
        ("onset,label\n1.5 s,a\n2,b", "line 2: the onset is \"1.5 s\""),
        ("1\n\n-2", "line 3: the onset is -2"),
        ("onset,duration\n1,-2", "the duration is -2"),
        ("onset,label\n1,\"blue\n2,red\n", "line 2: a quotation mark"),
        ("PK\u{3}\u{4}\0", "not text"),
        ("\n", "no events"),
    ] {
        refused(table(text), &["events.csv", cause]);
    }
}

#[test]
fn arrays_of_any_type_hold_onsets_and_perhaps_durations() {
    for shape in [&[3][..], &[3, 1], &[1, 3]] {
        assert_eq!(array(shape, &[9u16, 2, 4]).unwrap(), lasting(0.0, &[2.0, 4.0, 9.0]));
    }
    assert_eq!(array(&[2, 2], &[12f32, 0.25, 0.0, 0.25]).unwrap(), lasting(0.25, &[0.0, 12.0]));
    refused(array(&[2, 2], &[1.5, 1.75, 12.0, 12.25]), &["events.NPY", "end times"]);
    refused(array(&[2, 3], &[0.0; 6]), &["[2, 3]"]);
    refused(array(&[2], &[1.0, f64::NAN]), &["event 1", "NaN"]);
    refused(array::<f64>(&[0], &[]), &["no events"]);
}

#[test]
fn times_outside_the_recording_are_refused_with_the_likely_unit() {
    let check = |duration_s, onsets: &[f64]| events::check(&lasting(duration_s, onsets), 30_000.0, 100.0);
    check(0.0, &[]).unwrap();
    check(2.0, &[99.0, 0.0, 50.0, 50.0]).unwrap();
    for (onsets, expected) in [
        (&[30_000.0, 2_700_000.0][..], &["samples"][..]),
        (&[1_000.5, 90_000.0], &["milliseconds"]),
        (&[1_000.0, 90_000.0], &["samples", "milliseconds"]),
        (&[1e9, 1e9 + 50.0], &["clock"]),
        (&[10.0, 50.0, 120.0], &["other recordings"]),
    ] {
        let message = check(0.0, onsets).unwrap_err().to_string();
        assert!(message.contains("outside the recording"), "{message}");
        for cause in ["samples", "milliseconds", "clock", "other recordings"] {
            assert_eq!(message.contains(cause), expected.contains(&cause), "{message}");
        }
    }
    refused(check(0.0, &[1.0, -1.0]), &["event 1", "-1", "outside the recording"]);
    refused(check(f64::NAN, &[1.0]), &["duration is NaN"]);
    refused(check(500.0, &[1.0]), &["500 s", "milliseconds"]);
    refused(check(10.0, &[1.0, 2.0, 3.0]), &["start of the next", "milliseconds"]);
}
