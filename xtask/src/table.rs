//! Counting test results by backend.

use std::fmt;

/// The runtime tests' names start with one of the first four. The last row takes every other test.
const ROWS: [&str; 5] = ["host", "cpu", "wgpu", "cuda", "other tests"];

/// The words that end a test's line, in the order of the columns.
const VERDICTS: [&str; 3] = ["ok", "FAILED", "ignored"];

#[derive(Default)]
pub struct Table {
    counts: [[usize; VERDICTS.len()]; ROWS.len()],
    /// Why a backend was not run.
    absent: [Option<String>; ROWS.len()],
    /// The row of a test whose own output came between its name and its verdict.
    pending: Option<usize>,
}

fn row(name: &str) -> usize {
    ROWS.iter().position(|row| name.split("::").next() == Some(row)).unwrap_or(ROWS.len() - 1)
}

impl Table {
    pub fn set_absent(&mut self, backend: &str, why: String) {
        self.absent[row(backend)] = Some(why);
    }

    /// Takes one line of the tests' output.
    pub fn read(&mut self, line: &str) {
        let mut rest = line;
        if let Some((name, verdict)) = line.strip_prefix("test ").and_then(|line| line.split_once(" ... ")) {
            (self.pending, rest) = (Some(row(name)), verdict);
        }
        let column = VERDICTS.iter().position(|verdict| rest.split([',', ' ']).next() == Some(verdict));
        if let (Some(row), Some(column)) = (self.pending, column) {
            self.counts[row][column] += 1;
            self.pending = None;
        }
    }

    pub fn passed(&self, backend: &str) -> usize {
        self.counts[row(backend)][0]
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "backend      passed  failed  not available")?;
        for ((name, [passed, failed, skipped]), absent) in ROWS.iter().zip(self.counts).zip(&self.absent) {
            match absent {
                Some(why) => writeln!(f, "{name:11} {:>7} {:>7}  not available: {why}", "-", "-")?,
                None => writeln!(f, "{name:11} {passed:7} {failed:7}  {skipped}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_verdict_is_counted_once_under_its_backend() {
        let mut table = Table::default();
        table.set_absent("cuda", "no driver".into());
        let output = "running 6 tests
test host::scan::sums          ... ok
test wgpu::portable::scan::f32 ... FAILED
test wgpu::scan::f64           ... ignored, the device lacks this type
test cpu::scan::sums           ... a line of its own
ok
ok
test scan::host::sums ... ok
test crates/core/src/lib.rs - scan (line 3) ... ok
test result: ok. 2 passed; 0 failed";
        output.lines().for_each(|line| table.read(line));
        let expected = "backend      passed  failed  not available
host              1       0  0
cpu               1       0  0
wgpu              0       1  1
cuda              -       -  not available: no driver
other tests       2       0  0
";
        assert_eq!(table.to_string(), expected);
    }
}
