//! The tails of the chi-square and Poisson laws, which are one function.

/// The chi-square law of whole degrees of freedom.
pub(super) struct ChiSquare {
    /// Half of the degrees of freedom: the shape of the gamma law.
    shape: f64,
    ln_gamma: f64,
}

impl ChiSquare {
    /// `freedom` is at least 1.
    pub fn new(freedom: u64) -> Self {
        let shape = freedom as f64 / 2.0;
        Self { shape, ln_gamma: libm::lgamma(shape) }
    }

    /// The chance of more than `value`. Both sums start at their largest term, so neither overflows.
    pub fn tail(&self, value: f64) -> f64 {
        let x = value / 2.0;
        let density_times_x = (self.shape * x.ln() - x - self.ln_gamma).exp();
        let mut shape = self.shape;
        let mut sum = 0.0;
        if x < shape {
            // The power series of the lower tail.
            let mut term = density_times_x / shape;
            while term > sum * f64::EPSILON {
                sum += term;
                shape += 1.0;
                term *= x / shape;
            }
            return 1.0 - sum;
        }
        // Each term lowers the shape by one, down to 0 or a half.
        let inverse = x.recip();
        let mut term = density_times_x * inverse;
        while shape >= 1.0 && term > sum * f64::EPSILON {
            sum += term;
            shape -= 1.0;
            term *= shape * inverse;
        }
        if shape == 0.5 { sum + libm::erfc(x.sqrt()) } else { sum }
    }
}

/// The chance of at most `count` events, where `expected` are expected.
pub(super) fn poisson_at_most(count: u64, expected: f64) -> f64 {
    ChiSquare::new(2 * (count + 1)).tail(2.0 * expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tails_are_scipys() {
        // From `scipy.stats.chi2.sf`.
        for (freedom, value, expected) in [
            (1, 0.5, 4.795001221870e-01),
            (1, 3.0, 8.326451666355e-02),
            (2, 0.0, 1.000000000000e+00),
            (5, 7.0, 2.206403079367e-01),
            (36, 1e-30, 1.000000000000e+00),
            (36, 30.0, 7.488587520754e-01),
            (35, 400.0, 1.631665094209e-63),
            (200000, 200800.0, 1.030643812530e-01),
            (200000, 199500.0, 7.852871758107e-01),
        ] {
            let tail = ChiSquare::new(freedom).tail(value);
            // The logarithm of the first term is a difference of numbers up to 10⁶.
            assert!((tail / expected - 1.0).abs() < 1e-9, "{freedom} {value}: {tail}");
        }
    }
}
