//! The comparison of two results.

use spikecube_model::Sorting;
use spikecube_report::{Comparison, Verdict};

use super::{
    curation::{COLOURS_IN, curate, sorted},
    *,
};

/// Each unit has the spikes of some slots, which lie 100 samples apart, and `lag` samples late.
fn sorting(units: &[(u32, Range<u64>)], lag: u64) -> Sorting {
    let spikes = units.iter().flat_map(|(unit, slots)| slots.clone().map(move |slot| (slot * 100 + lag, *unit)));
    let (times, units) = spikes.unzip();
    Sorting::new(30_000.0, times, units).unwrap()
}

#[test]
fn every_unit_gets_one_verdict() {
    #[rustfmt::skip]
    let [a, b] = [
        [(0, 0..100), (1, 100..200), (2, 200..300), (3, 300..350), (4, 350..400), (5, 400..450), (6, 450..500), (7, 500..600)]
            .to_vec(),
        [(10, 0..96), (11, 96..100), (12, 140..200), (13, 200..290), (14, 290..300), (15, 300..400), (16, 400..470), (17, 470..500)]
            .to_vec(),
    ];
    let comparison = Comparison::new(&sorting(&a, 0), &sorting(&b, 12)).unwrap();
    let groups: Vec<_> = comparison.groups.iter().map(|g| (g.verdict, &g.a[..], &g.b[..], g.agreement)).collect();
    let expected: [(_, &[u32], &[u32], _); 7] = [
        (Verdict::Agree, &[0], &[10], 0.96),
        (Verdict::Partly, &[1], &[12], 0.6),
        (Verdict::Split, &[2], &[13, 14], 1.0),
        (Verdict::Merged, &[3, 4], &[15], 1.0),
        (Verdict::Mixed, &[5, 6], &[16, 17], 1.0),
        (Verdict::OnlyA, &[7], &[], 0.0),
        // Under a twentieth of unit 0.
        (Verdict::OnlyB, &[], &[11], 0.0),
    ];
    assert_eq!(groups, expected);
    let json: Value = serde_json::from_str(&comparison.to_json()).unwrap();
    assert_eq!(json["counts"]["only_a"], 1);
    assert_eq!(json["groups"][2]["links"][1], json!({"a": 2, "b": 14, "shared": 10, "agreement": 0.1}));

    // 13 samples are over 0.4 ms.
    let late = Comparison::new(&sorting(&a, 0), &sorting(&b, 13)).unwrap();
    assert_eq!(Vec::from_iter(late.counts), [(Verdict::OnlyA, 8), (Verdict::OnlyB, 8)]);
}

#[test]
fn an_empty_result_compares_and_another_rate_does_not() {
    let one = sorting(&[(0, 0..9)], 0);
    assert_eq!(Comparison::new(&sorting(&[], 0), &one).unwrap().groups[0].verdict, Verdict::OnlyB);
    let slower = Sorting::new(25_000.0, vec![1], vec![0]).unwrap();
    assert!(Comparison::new(&one, &slower).unwrap_err().to_string().contains("sample rates"));
}

#[test]
#[ignore = "needs chromium on PATH"]
fn the_page_filters_by_verdict_and_draws_both_sides() {
    let [first, second] = [sorted(), sorted()];
    curate(second.path(), |_, unit| if unit < 2 { 9 } else { unit });
    let [a, b] = [&first, &second].map(|folder| Review::open(folder.path()).unwrap());
    let comparison = Comparison::new(&a.folder().sorting, &b.folder().sorting).unwrap();
    let refusal = comparison.write_page([&a, &b], first.path().join("params.py")).unwrap_err();
    assert!(refusal.to_string().contains("not spikecube's"));
    let path = first.path().join("comparison.html");
    comparison.write_page([&a, &b], &path).unwrap();

    let steps = format!(
        "(byId('filters').children[2].click(), byId('filters').children[1].click(), [
            texts('#filters button'), texts('#groups tr:not([hidden]) td'), texts('#group-name, .key'),
            {COLOURS_IN}('canvas'),
        ])"
    );
    let expected = json!([
        ["all (2)", "merged in B (1)", "mixed (1)"],
        ["merged in B", "0, 1", "9", "200", "200", "100.0%"],
        ["Merged in B", "A: unit 0 (good, 100 spikes)unit 1 (good, 100 spikes)", "B: unit 9 (200 spikes)"],
        [[true, true], [true, true], [true, false], [true, true]],
    ]);
    assert_eq!(in_page(&fs::read_to_string(path).unwrap(), &steps), expected);
}
