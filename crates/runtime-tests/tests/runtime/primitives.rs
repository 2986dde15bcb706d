//! The checks of `spikecube-core`.

use proptest::prelude::*;
use spikecube_core::{
    Buffer, Count, Device, DeviceSpec, Error, Forms, Packed, Real, Reduction, Staging, convert, exclusive_scan, gather,
    reduce_rows, select, sort_by_key,
};
use spikecube_runtime_tests::{Outcome, Suite, download, for_devices, for_floats, integers, property, upload};

pub fn register(suite: &mut Suite) {
    for_devices!(
        suite,
        scans,
        selects,
        sorts,
        packs_to_the_nearest_bfloat16,
        takes_lists_of_any_length,
        stages_odd_lengths,
        stages_large_blocks_behind_queued_work,
        refuses_bad_buffers,
        folds_large_launches,
        reports_its_memory
    );
    for_floats!(suite, copies_and_zeroes, reduces, gathers, converts);
}

/// Nothing, one, either side of a tile, and several tiles.
fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..3usize, 2046..2051usize, 0..9000usize]
}

fn whole(seed: u64, len: usize, most: i32) -> Vec<u32> {
    integers(seed, len, 0..=most).into_iter().map(|value| value as u32).collect()
}

fn scans(device: &Device) -> Outcome {
    property(16, (lengths(), any::<u64>()), |(len, seed)| {
        let values = whole(seed, len, i32::MAX);
        let sums = exclusive_scan(&Buffer::from_slice(device, [len], &values)?)?.to_vec()?;
        assert_eq!((sums.len(), sums[0]), (len + 1, 0));
        assert!(sums.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).eq(values));
        Ok(())
    })
}

/// The long one passes what is downloaded with its count.
fn takes_lists_of_any_length(device: &Device) -> Outcome {
    let values = whole(0, 200_001, u16::MAX.into());
    let list = Buffer::from_slice(device, [values.len()], &values)?;
    let counted = |len: usize| Count::new(Buffer::from_slice(device, [1], &[len as u32])?, values.len());
    for len in [0, 1, 1001, values.len()] {
        assert!(counted(len)?.take(&list)? == values[..len]);
    }
    assert!(matches!(counted(values.len() + 1)?.take(&list), Err(Error::Overflow { .. })));
    Ok(())
}

fn selects(device: &Device) -> Outcome {
    property(16, (lengths(), 0..4i32, any::<u64>()), |(len, most, seed)| {
        let flags = whole(seed, len, most);
        let expected: Vec<u32> = (0..len as u32).filter(|&at| flags[at as usize] != 0).collect();
        let (flags, needed) = (Buffer::from_slice(device, [len], &flags)?, expected.len());
        let found = select(&flags, needed + 3)?;
        assert_eq!(found.count.take(&found.indices)?, expected);
        assert_eq!(found.indices.to_vec()?[needed..], [u32::MAX; 3]);
        if let Some(capacity) = needed.checked_sub(1) {
            assert_eq!(select(&flags, capacity)?.count.read(), Err(Error::Overflow { needed, capacity }));
        }
        Ok(())
    })
}

fn sorts(device: &Device) -> Outcome {
    property(12, (lengths(), 1..=32u32, any::<u64>()), |(len, bits, seed)| {
        let keys: Vec<u32> = whole(seed, len, 500).iter().map(|key| key.wrapping_mul(0x9E37_79B9)).collect();
        let mut expected: Vec<u32> = (0..len as u32).collect();
        expected.sort_by_key(|&at| u64::from(keys[at as usize]) % (1 << bits));
        assert_eq!(sort_by_key(&Buffer::from_slice(device, [len], &keys)?, bits)?.to_vec()?, expected);
        Ok(())
    })
}

fn stages_odd_lengths(device: &Device) -> Outcome {
    // The last fills two pieces of a download, and starts a third.
    for len in [0, 1, 7, 100_001, (4 << 20) + 1] {
        let values: Vec<i16> = integers(0, len, -32_768..=32_767).into_iter().map(|value| value as i16).collect();
        let mut staging = Staging::<i16, 1>::new(device, [len])?;
        staging.as_mut_slice().copy_from_slice(&values);
        assert_eq!(staging.upload()?.try_clone()?.to_vec()?, values);
    }
    Ok(())
}

/// On wgpu these are large enough to go past CubeCL, into memory that work still in its queue has yet to read.
fn stages_large_blocks_behind_queued_work(device: &Device) -> Outcome {
    let block = |round: u32| (0..1_200_001).map(move |at| at ^ round << 24);
    let upload = |round| {
        let mut staging = Staging::<u32, 1>::new(device, [1_200_001])?;
        staging.as_mut_slice().iter_mut().zip(block(round)).for_each(|(to, value)| *to = value);
        staging.upload()?.try_clone()
    };
    for (copy, round) in (0..4).map(upload).collect::<Result<Vec<_>, _>>()?.iter().zip(0..) {
        assert!(copy.to_vec()?.into_iter().eq(block(round)), "block {round}");
    }
    Ok(())
}

fn refuses_bad_buffers(device: &Device) -> Outcome {
    for shape in [[1 << 16, 1 << 16], [usize::MAX, 2], [usize::MAX, 0]] {
        assert!(matches!(Buffer::<f32, 2>::empty(device, shape), Err(Error::TooLarge(_))));
    }
    let short = Buffer::from_slice(device, [2, 2], &[1u32; 3]).unwrap_err();
    assert_eq!(short.to_string(), "3 values do not fill the shape [2, 2]");
    let values = Buffer::<u32, 1>::zeros(device, [4])?;
    if !device.is_host() {
        let mixed = gather(&values, &Buffer::zeros(&Device::host(), [1])?).unwrap_err();
        assert!(mixed.to_string().contains("on one device"), "{mixed}");
    }
    assert!(values.reshape([3, 2]).is_err());
    Ok(())
}

/// More cubes than one axis holds on wgpu, and three levels of scan.
fn folds_large_launches(device: &Device) -> Outcome {
    let len = 65_536 * 256 + 5;
    let ones = gather(&Buffer::from_slice(device, [1], &[1u32])?, &Buffer::zeros(device, [len])?)?;
    assert!(exclusive_scan(&ones)?.to_vec()?.into_iter().eq(0..=len as u32));
    Ok(())
}

fn copies_and_zeroes<F: Real>(device: &Device) -> Outcome {
    for len in [0, 1, 5, 1000] {
        let values = integers(1, len, -99..=99);
        assert_eq!(download(&upload::<F, 1>(device, [len], &values)?.try_clone()?.reshape([1, len])?)?, values);
        assert_eq!(download(&Buffer::<F, 1>::zeros(device, [len])?)?, vec![0.0; len]);
    }
    Ok(())
}

fn reduces<F: Real>(device: &Device) -> Outcome {
    property(8, (0..4usize, lengths(), any::<u64>()), |(rows, columns, seed)| {
        let values = integers(seed, rows * (columns + 1), -999..=999);
        let buffer = upload::<F, 2>(device, [rows, columns + 1], &values)?;
        let add: fn(f64, f64) -> f64 = |a, b| a + b;
        let folds = [(Reduction::Sum, add), (Reduction::Min, f64::min), (Reduction::Max, f64::max)];
        for (how, fold) in folds {
            let expected: Vec<_> =
                values.chunks(columns + 1).flat_map(|row| row.iter().copied().reduce(fold)).collect();
            assert_eq!(download(&reduce_rows(&buffer, how)?)?, expected);
        }
        Ok(())
    })
}

fn gathers<F: Real>(device: &Device) -> Outcome {
    let rows = upload::<F, 2>(device, [2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let gathered = gather(&rows, &Buffer::from_slice(device, [3], &[1, u32::MAX, 0])?)?;
    assert_eq!(download(&gathered)?, [4.0, 5.0, 6.0, 0.0, 0.0, 0.0, 1.0, 2.0, 3.0]);
    assert_eq!(gather(&rows, &Buffer::zeros(device, [0])?)?.shape(), [0, 3]);
    Ok(())
}

fn converts<F: Real>(device: &Device) -> Outcome {
    for len in [0, 3, 1024] {
        let values = integers(2, len, -2048..=2048);
        let there = convert::<f32, F, 1>(&upload(device, [len], &values)?)?;
        assert_eq!(download(&there)?, values);
        assert_eq!(download(&convert::<F, f32, 1>(&there)?)?, values);
    }
    Ok(())
}

fn packs_to_the_nearest_bfloat16(device: &Device) -> Outcome {
    let through =
        |values: &[f32]| Packed::new(&Buffer::from_slice(device, [values.len()], values)?)?.unpack()?.to_vec();
    let ties_and_extremes = [257.0, 259.0, -257.5, f32::MAX, f32::NEG_INFINITY, f32::from_bits(0x1_0001)];
    let rounded = [256.0, 260.0, -258.0, f32::INFINITY, f32::NEG_INFINITY, f32::from_bits(0x1_0000)];
    assert_eq!(through(&ties_and_extremes)?, rounded);
    assert!(through(&[0x7FFF_FFFF, 0xFF80_0001].map(f32::from_bits))?.iter().all(|value| value.is_nan()));
    for len in [0, 1, 7, 12, 70_000] {
        let values: Vec<f32> = integers(3, len, -99_999..=99_999).into_iter().map(|value| value as f32).collect();
        let nearest = |&value: &f32| {
            let step = 2f32.powi(value.abs().max(1.0).log2().floor() as i32 - 7);
            (value / step).round_ties_even() * step
        };
        assert_eq!(through(&values)?, values.iter().map(nearest).collect::<Vec<_>>());
    }
    Ok(())
}

/// Every Vulkan adapter has a heap of its own. On Linux, wgpu falls back on OpenGL only for want of a driver.
fn reports_its_memory(device: &Device) -> Outcome {
    let memory = device.limits().memory_bytes;
    match device.spec() {
        Some(DeviceSpec::Host) => assert_eq!(memory, None),
        Some(DeviceSpec::Wgpu(_)) if cfg!(target_os = "linux") => {
            assert!(memory >= Some(128 << 20), "{device} has {memory:?} bytes: is a Vulkan driver installed?")
        }
        _ => {}
    }
    assert_eq!(device.with_forms(Forms::Portable).limits().memory_bytes, memory);
    Ok(())
}
