"""DLPack on cuda:0 with torch, CuPy and JAX. pytest collects this file only by name, and nothing in it skips."""

import gc
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import spikecube as sc

DEVICE = "cuda:0"
NOISE = np.random.default_rng(0).normal(size=(8, 50_000)).astype(np.float32)
# About 0.2 s of a GPU's clock: far longer than the calls that race with it.
BUSY_CYCLES = 400_000_000

TAKE = {"torch": torch.from_dlpack, "cupy": cupy.from_dlpack, "jax": jax.numpy.from_dlpack}
MAKE = {"torch": lambda values: torch.tensor(values, device=DEVICE), "cupy": cupy.asarray, "jax": jax.numpy.asarray}
ADDRESS = {
    "torch": lambda tensor: tensor.data_ptr(),
    "cupy": lambda tensor: tensor.data.ptr,
    "jax": lambda tensor: tensor.unsafe_buffer_pointer(),
}
DOWNLOAD = {"torch": lambda tensor: tensor.cpu().numpy(), "cupy": cupy.asnumpy, "jax": np.asarray}

each_library = pytest.mark.parametrize("library", TAKE)


def address_of(array):
    return torch.from_dlpack(array).data_ptr()


def reuse_freed_memory():
    """Fills whatever spikecube holds free of this size."""
    gc.collect()
    arrays = [sc.to_device(np.zeros_like(NOISE), DEVICE) for _ in range(16)]
    sc.synchronize(DEVICE)
    return arrays


@each_library
def test_an_array_is_lent_with_no_copy(library):
    array = sc.to_device(NOISE, DEVICE)
    first, second = TAKE[library](array), TAKE[library](array)
    assert ADDRESS[library](first) == ADDRESS[library](second) == address_of(array)
    assert_array_equal(DOWNLOAD[library](first), NOISE)


@each_library
def test_a_tensor_takes_a_turn_in_a_chain(library):
    doubled = 2 * TAKE[library](sc.common_reference(MAKE[library](NOISE)))
    result = sc.common_reference(doubled, "average")
    assert (type(result), result.device) == (sc.DeviceArray, DEVICE)
    expected = 2 * (NOISE - np.median(NOISE, axis=0))
    assert_allclose(result.numpy(), expected - expected.mean(axis=0), atol=1e-5)
    assert_allclose(DOWNLOAD[library](doubled), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(7,), (3, 5), (1, 1), (4, 0), (2, 3, 5)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_shapes_and_types_come_back(shape, dtype):
    tensor = torch.randn(shape, dtype=dtype, device=DEVICE)
    back = torch.from_dlpack(sc.to_device(tensor))
    assert back.dtype == dtype and torch.equal(back, tensor)


def test_a_view_into_a_tensor_is_read_from_its_start():
    assert_array_equal(sc.to_device(MAKE["torch"](NOISE)[3, 1:]).numpy(), NOISE[3, 1:])


@each_library
def test_a_borrower_sees_work_that_was_still_queued(library):
    array = sc.to_device(np.tile(NOISE, (48, 4)), DEVICE)

    def long_chain(array):
        for _ in range(20):
            array = sc.median_filter(array, 31)
        return array

    expected = long_chain(array).numpy()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        # The other sign, so that what the first chain left in memory is wrong.
        negated = -TAKE[library](long_chain(sc.mix_channels(-np.eye(len(array)), array)))
        assert_array_equal(DOWNLOAD[library](negated), expected)


def test_a_torch_tensor_is_read_after_its_busy_stream():
    source, tensor = MAKE["torch"](NOISE), torch.zeros(NOISE.shape, device=DEVICE)
    sc.to_device(tensor)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        tensor.copy_(source)
        assert not side.query()
        array = sc.to_device(tensor)
        tensor.zero_()
    assert_array_equal(array.numpy(), NOISE)


def test_a_cupy_array_is_read_after_its_busy_stream():
    source, tensor = cupy.asarray(NOISE), cupy.zeros(NOISE.shape, cupy.float32)
    sc.to_device(tensor)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        cupy.copyto(tensor, source)
        assert not side.done
        array = sc.to_device(tensor)
    assert_array_equal(array.numpy(), NOISE)


def test_a_jax_array_is_read_after_the_work_that_makes_it():
    @jax.jit
    def slowly_scaled(values, factor):
        square = jax.lax.fori_loop(0, 30, lambda _, square: square @ square, jax.numpy.eye(8192) * (factor / factor))
        return values * square[0, 0] * factor

    values = MAKE["jax"](NOISE)
    slowly_scaled(values, 1.0).block_until_ready()
    assert_array_equal(sc.to_device(slowly_scaled(values, 2.0)).numpy(), 2 * NOISE)


@each_library
def test_lent_memory_outlives_its_array(library):
    array = sc.to_device(NOISE, DEVICE)
    tensor = TAKE[library](array)
    sc.common_reference(array, overwrite=True)
    del array
    sc.release_memory(DEVICE)
    others = reuse_freed_memory()
    assert ADDRESS[library](tensor) not in map(address_of, others)
    assert_array_equal(DOWNLOAD[library](tensor), NOISE)


def test_memory_is_not_reused_while_a_busy_stream_has_yet_to_read_it():
    copy = torch.zeros(NOISE.shape, device=DEVICE)
    reuse_freed_memory()
    tensor = torch.from_dlpack(sc.to_device(NOISE, DEVICE))
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        copy.copy_(tensor)
    del tensor
    assert not side.query()
    reuse_freed_memory()
    side.synchronize()
    assert_array_equal(copy.cpu().numpy(), NOISE)


def test_memory_comes_back_when_the_borrower_is_done():
    array = sc.to_device(NOISE, DEVICE)
    address = address_of(array)
    array.__dlpack__(stream=1)
    assert address_of(sc.common_reference(array, overwrite=True)) == address


def test_a_copy_can_be_asked_for():
    array = sc.to_device(NOISE, DEVICE)
    assert_array_equal(np.from_dlpack(array, device="cpu"), NOISE)
    own = cupy.from_dlpack(array, copy=True)
    own += 1
    assert_array_equal(own.get(), NOISE + 1)
    assert_array_equal(array.numpy(), NOISE)


def test_points_may_be_a_tensor():
    points = NOISE.T[:2000].copy()
    assert_array_equal(sc.kmeans(MAKE["torch"](points), 3).labels, sc.kmeans(points, 3, device=DEVICE).labels)


@each_library
def test_sets_may_be_a_tensor(library):
    sets = NOISE.T[:6000].reshape(4, 1500, 8).copy()
    tensor = MAKE[library](sets)
    mixtures = sc.GaussianMixture(3, tol=0, max_iter=5).fit_sets(tensor)
    expected = sc.GaussianMixture(3, tol=0, max_iter=5, device=DEVICE).fit_sets(sets)
    for points, ours, theirs in zip(tensor, mixtures, expected, strict=True):
        assert_array_equal(ours.covariances_, theirs.covariances_)
        assert_array_equal(ours.score_samples(points), theirs.score_samples(DOWNLOAD[library](points)))
    sets[2, 1400, 5] = np.nan
    with pytest.raises(ValueError, match="set 2: row 1400 has NaN in column 5"):
        sc.kmeans_sets(MAKE[library](sets), 3)


MISTAKES = {
    "another device, cuda:0 and not host": lambda tensor: sc.common_reference(tensor, device="host"),
    "taps is a tensor on another device": lambda tensor: sc.convolve(tensor, tensor[0, :3]),
    "contiguous": lambda tensor: sc.to_device(tensor[:, ::2]),
    "neither float32 nor float64": lambda tensor: sc.to_device(tensor.short()),
    "1 or 2 axes": lambda tensor: sc.common_reference(tensor[None]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_tensor_that_will_not_do_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message](MAKE["torch"](NOISE))
