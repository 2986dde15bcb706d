//! A sparse matrix over channels.

mod host;
mod kernel;

use spikecube_core::{Buffer, Device, Element, Real, Result, ensure, interop};

/// One output channel of a [`ChannelMatrix`], as (input channel, weight).
pub type Row = Vec<(usize, f64)>;

/// Makes each output channel a weighted sum of input channels: whitening, interpolation, a Laplacian, a projection.
///
/// It is fastest when neighbouring rows share most of their inputs. Making one takes time in proportion to its
/// entries. A NaN or an infinity reaches just the rows that give its channel a weight other than zero.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::spatial::ChannelMatrix;
///
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [3, 2], &[1.0f32, 2.0, 4.0, 8.0, 9.0, 9.0])?;
/// let bipolar = ChannelMatrix::new(&device, 3, vec![vec![(1, 1.0), (0, -1.0)], vec![(2, 1.0), (1, -1.0)]])?;
/// assert_eq!(bipolar.apply(&traces)?.to_vec()?, [3.0, 6.0, 5.0, 1.0]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ChannelMatrix<F: Real> {
    inputs: usize,
    rows: Vec<Row>,
    /// The rows in a block. A block is dense over the inputs that any of its rows uses, so one load serves them all.
    height: usize,
    /// Where each block's entries start, and where the last one's end; then each entry's input; then two zeros.
    index: Buffer<u32, 1>,
    /// `[entry, row of its block]`.
    weights: Buffer<F::Sum, 2>,
    /// What is first subtracted from each input.
    centres: Option<Buffer<F::Sum, 1>>,
}

impl<F: Real> ChannelMatrix<F> {
    /// The matrix from `inputs` channels to one for each of `rows`.
    ///
    /// A row's entries may come in any order, those of one input add up, and an empty row gives zeros. Fails if an
    /// entry names a channel that does not exist, or its weight is not finite.
    pub fn new(device: &Device, inputs: usize, rows: Vec<Row>) -> Result<Self> {
        let height = if device.is_host() { host::HEIGHT } else { kernel::height(rows.len()) };
        let mut index = vec![0; rows.len().div_ceil(height) + 1];
        let (mut weights, mut used) = (Vec::new(), Vec::new());
        for (block, members) in rows.chunks(height).enumerate() {
            used.clear();
            for (row, entries) in (block * height..).zip(members) {
                for &(input, weight) in entries {
                    ensure!(input < inputs, "row {row} uses channel {input}, but there are {inputs}, counted from 0");
                    ensure!(
                        F::Sum::of(weight).as_f64().is_finite(),
                        "row {row} gives channel {input} the weight {weight:?}: it must be finite in {}",
                        F::Sum::NAME
                    );
                    if let Err(at) = used.binary_search(&input) {
                        used.insert(at, input);
                    }
                }
            }
            let first = weights.len();
            weights.resize(first + used.len() * height, F::Sum::of(0.0));
            for (row, entries) in members.iter().enumerate() {
                for &(input, weight) in entries {
                    weights[first + used.partition_point(|&other| other < input) * height + row] += F::Sum::of(weight);
                }
            }
            index[block + 1] = (weights.len() / height) as u32;
            index.extend(used.iter().map(|&input| input as u32));
        }
        index.extend([0, 0]);
        let index = Buffer::from_slice(device, [index.len()], &index)?;
        let weights = Buffer::from_slice(device, [weights.len() / height, height], &weights)?;
        Ok(Self { inputs, rows, height, index, weights, centres: None })
    }

    /// The same matrix, applied after `mean`, which has a value for each input, is subtracted.
    pub(crate) fn about(self, mean: &[f64]) -> Result<Self> {
        let centres: Vec<_> = mean.iter().map(|&mean| F::Sum::of(mean)).collect();
        for (channel, centre) in centres.iter().enumerate() {
            ensure!(centre.as_f64().is_finite(), "the mean of channel {channel} is {centre:?}: it must be finite");
        }
        Ok(Self { centres: Some(Buffer::from_slice(self.index.device(), [self.inputs], &centres)?), ..self })
    }

    /// The number of input channels.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// The rows, as they were given.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The product, `[row, sample]`. Fails if `traces` are on another device or have another number of channels.
    pub fn apply(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        let (device, samples) = (traces.device(), traces.shape()[1]);
        traces.check("traces", self.index.device(), [self.inputs, samples])?;
        if self.weights.is_empty() {
            return Buffer::zeros(device, [self.rows.len(), samples]);
        }
        let mut product = Buffer::empty(device, [self.rows.len(), samples])?;
        match interop::queue(device) {
            None => {
                let (starts, inputs) = self.index.as_host()?.split_at(self.blocks() + 1);
                let centres = self.centres.as_ref().map(Buffer::as_host).transpose()?;
                let blocks = host::Blocks { starts, inputs, centres, weights: self.weights.as_host()?.as_chunks().0 };
                host::multiply(&blocks, traces.as_host()?, samples, product.as_host_mut()?);
            }
            Some(queue) => kernel::multiply(queue, self, traces, &mut product)?,
        }
        Ok(product)
    }

    fn blocks(&self) -> usize {
        self.rows.len().div_ceil(self.height)
    }
}
