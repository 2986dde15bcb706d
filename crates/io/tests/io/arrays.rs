use spikecube_io::npy;

use super::*;

fn array(scratch: &Scratch, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> PathBuf {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    scratch.put("a.npy", [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), data].concat())
}

#[test]
fn any_order_and_width_gives_the_same_points() {
    let scratch = Scratch::new();
    let by_column = [1.0f64, 3.0, 5.0, 2.0, 4.0, 6.0].map(f64::to_be_bytes);
    let points = npy::read_points::<f32>(array(&scratch, ">f8", "True", "(3, 2)", by_column.as_flattened())).unwrap();
    assert_eq!((&points.shape[..], &points.values[..]), (&[3, 2][..], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0][..]));
    assert_eq!(npy::read_points(array(&scratch, "|u1", "False", "(3, 2)", &[1, 2, 3, 4, 5, 6])).unwrap(), points);
    let halves = [0x3c00u16, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600].map(u16::to_le_bytes);
    assert_eq!(npy::read_points(array(&scratch, "<f2", "False", "(3, 2)", halves.as_flattened())).unwrap(), points);
}

#[test]
fn bad_arrays_are_named() {
    let scratch = Scratch::new();
    let points = |descr, shape, data: &[u8]| npy::read_points::<f32>(array(&scratch, descr, "False", shape, data));
    refused(points("<f4", "(4000000000, 4000000000)", &[]), &["a.npy", "cut short"]);
    refused(points("<f4", "(1,)", &[0; 4]), &["2-D"]);
    refused(points("<c8", "(1, 1)", &[0; 8]), &["<c8"]);
    refused(points("<f4", "(1, 2)", bytemuck::cast_slice(&[0.0, f32::NAN])), &["row 0, column 1 is NaN"]);
    refused(npy::read::<u32>(array(&scratch, "|i1", "False", "(1,)", &[255])), &["holds -1"]);
    refused(npy::read::<u32>(scratch.put("b.npy", "1,2\n")), &["not a .npy file"]);
    refused(npy::write(scratch.path().join("b.npy"), &[3], &[1i32]), &["fewer"]);
    refused(npy::write(scratch.path(), &[1], &[1i32]), &["name a file"]);
    assert_eq!(fs::read(scratch.path().join("b.npy")).unwrap(), b"1,2\n");
}
