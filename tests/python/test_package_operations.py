"""The operations of the Python package, against SciPy and NumPy."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal, stats

import spikecube as sc

FS = 30_000
PLACES = [("host", np.float32), ("host", np.float64)] + [
    (name, np.float32) for name in ("wgpu", "cuda") if name in os.environ.get("SPIKECUBE_BACKENDS", "")
]
NOISE = np.random.default_rng(0).normal(size=(4, 1500))
BAND = signal.butter(3, (300, 6000), "bandpass", fs=FS, output="sos")
TAPS = np.array([1.0, -2.0, 0.5, 3.0])
LINE = [[0, 0], [0, 20], [0, 40], [0, 60]]


@pytest.fixture(params=PLACES, ids=lambda place: f"{place[0]}-{place[1].__name__}")
def traces(request, monkeypatch):
    """Noise of one type, with the default device set."""
    device, dtype = request.param
    monkeypatch.setenv("SPIKECUBE_DEVICE", device)
    return NOISE.astype(dtype)


def assert_close(ours, theirs, traces):
    assert ours.dtype == traces.dtype and ours.shape == theirs.shape
    assert_allclose(ours, theirs, rtol=0, atol=1e-4 if traces.dtype == np.float32 else 1e-9)


def padded(x):
    return np.pad(x, [(0, 0), (2, 2)], "edge")


FILTERS = {
    "sosfiltfilt": (lambda x: sc.sosfiltfilt(BAND, x), lambda x: signal.sosfiltfilt(BAND, x)),
    "even": (
        lambda x: sc.sosfiltfilt(BAND, x, edge="even", padding=50),
        lambda x: signal.sosfiltfilt(BAND, x, padtype="even", padlen=50),
    ),
    "sosfilt": (lambda x: sc.sosfilt(BAND, x), lambda x: signal.sosfilt(BAND, x)),
    "convolve": (lambda x: sc.convolve(x, TAPS), lambda x: signal.convolve(x, [TAPS], "same")),
    "correlate": (lambda x: sc.correlate(x, TAPS, edge="wrap"), lambda x: ndimage.correlate1d(x, TAPS, mode="wrap")),
    "gaussian": (lambda x: sc.gaussian_filter(x, 2.5), lambda x: ndimage.gaussian_filter1d(x, 2.5)),
    "median": (lambda x: sc.median_filter(x, 5), lambda x: ndimage.median_filter(x, (1, 5))),
    "energy": (lambda x: sc.teager_kaiser(x, 2), lambda x: x * x - padded(x)[:, :-4] * padded(x)[:, 4:]),
    "reference": (lambda x: sc.common_reference(x, masked=[3]), lambda x: x - np.median(x[:3], axis=0)),
    "groups": (
        lambda x: sc.common_reference(x, "average", groups=list("abab")),
        lambda x: x - np.tile((x[:2] + x[2:]) / 2, (2, 1)),
    ),
    "resample": (lambda x: sc.resample(x, 5, 6), lambda x: signal.resample_poly(x, 5, 6, axis=1)),
    "taps": (lambda x: sc.resample(x, 2, 3, taps=TAPS), lambda x: signal.resample_poly(x, 2, 3, axis=1, window=TAPS)),
    "decimate": (lambda x: sc.decimate(x, 3), lambda x: signal.decimate(x, 3)),
    "fir": (lambda x: sc.decimate(x, 3, kind="fir"), lambda x: signal.decimate(x, 3, ftype="fir")),
    "delay": (lambda x: sc.delay(x, 2), lambda x: padded(x)[:, :-4]),
    "noise": (sc.noise_level, lambda x: stats.median_abs_deviation(x, axis=1, scale="normal")),
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters_agree_with_scipy_and_leave_their_input(name, traces):
    ours, theirs = FILTERS[name]
    on_device = sc.to_device(traces)
    assert_close(ours(traces), theirs(traces.astype(np.float64)), traces)
    assert_array_equal(np.asarray(ours(on_device)), ours(traces))
    assert_array_equal(on_device.numpy(), traces)


def test_designs_have_scipys_responses():
    pairs = [
        (sc.butter(3, (300, 6000), "bandpass", fs=FS), BAND),
        (sc.cheby1(4, 1.0, 300, "highpass", fs=FS), signal.cheby1(4, 1.0, 300, "highpass", fs=FS, output="sos")),
        (sc.bessel(5, 900, "lowpass", fs=FS), signal.bessel(5, 900, fs=FS, output="sos")),
        (sc.notch(50, 30, fs=FS), signal.tf2sos(*signal.iirnotch(50, 30, FS))),
    ]
    for ours, theirs in pairs:
        assert_allclose(signal.sosfreqz(ours)[1], signal.sosfreqz(theirs)[1], atol=1e-8)


def test_a_causal_filter_carries_its_state(traces):
    stream = sc.CausalFilter(BAND, steady=True)
    chunks = [stream(chunk) for chunk in np.split(traces, [100, 901], axis=1)]
    state = signal.sosfilt_zi(BAND)[:, None, :] * traces[None, :, :1]
    assert_close(np.hstack(chunks), signal.sosfilt(BAND, traces, zi=state)[0], traces)


def test_any_layout_and_type_gives_the_plain_result():
    counts = (NOISE * 100).astype(np.int16)
    plain = sc.median_filter(counts.astype(np.float32), 3, device="host")
    unaligned = np.frombuffer(b"\0" + counts.astype(np.float32).tobytes(), np.float32, offset=1).reshape(counts.shape)
    for form in (counts, np.asfortranarray(counts), counts.astype(">f4"), counts.tolist(), unaligned):
        assert_array_equal(sc.median_filter(form, 3, device="host"), plain)
    assert_array_equal(sc.median_filter(counts[1, ::-1], 3, device="host"), plain[1, ::-1])


def test_calls_chain_on_the_device(traces):
    chained = sc.resample(sc.common_reference(sc.sosfiltfilt(BAND, sc.to_device(traces))), 1, 2)
    assert isinstance(chained, sc.DeviceArray) and (chained.shape, chained.dtype) == ((4, 750), traces.dtype)
    assert chained.device.startswith(os.environ["SPIKECUBE_DEVICE"]) and chained.device in sc.devices()
    sc.release_memory()
    assert_array_equal(chained.numpy(), sc.resample(sc.common_reference(sc.sosfiltfilt(BAND, traces)), 1, 2))
    assert_array_equal(sc.to_device(chained, "host").numpy(), chained.numpy())
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(chained)
    if chained.device != "host":
        with pytest.raises(ValueError, match="to_device"):
            sc.decimate(chained, 2, device="host")


def test_peaks_agree_with_scipy(traces):
    conditions = {"height": (0.1, 2.5), "distance": 3.5, "prominence": 1.0, "width": (None, 4), "wlen": 41}
    found = sc.find_peaks(traces, **conditions)
    for channel, trace in enumerate(traces):
        samples, measures = signal.find_peaks(trace, **conditions)
        own = found.channels == channel
        assert_array_equal(found.samples[own], samples)
        assert_array_equal(found.values[own], trace[samples])
        assert_close(found.prominences[own], measures["prominences"], traces)
        assert_close(found.widths[own], measures["widths"], traces)


def test_a_list_is_never_cut(traces):
    channels, samples = signal.argrelmin(traces, axis=1)
    assert len(samples) > 1500
    for peaks in (sc.peak_candidates(traces, -np.inf), sc.find_peaks(traces, minima=True)):
        assert_array_equal([peaks.channels, peaks.samples], [channels, samples])
    alone = sc.detect_spikes(traces, -np.inf, sc.Neighbourhoods(LINE, max_channels=1), exclusion=0)
    assert sorted(zip(alone.channels, alone.samples)) == list(zip(channels, samples))


def test_spikes_become_snippets_and_features(traces):
    times, mains = np.array([3, 200, 500, 900, 1200]), np.array([0, 1, 3, 2, 1])
    traces[:, times] -= 10
    traces[mains, times] -= 10
    near = sc.Neighbourhoods(LINE, radius_um=100, shanks=list("aaab"))
    assert near.channels.tolist() == [[0, 1, 2], [1, 0, 2], [2, 1, 0], [3, -1, -1]]
    on_device = sc.to_device(traces)
    spikes = sc.detect_spikes(on_device, 6 * sc.noise_level(on_device), sc.Neighbourhoods(LINE))
    assert_array_equal([spikes.samples, spikes.channels], [times, mains])

    snippets, kept = sc.extract_snippets(on_device, times, mains, near, before=5, after=10)
    with_padding = np.vstack([traces, np.zeros_like(traces[0])])
    expected = np.array([with_padding[near.channels[c], t - 5 : t + 10] for t, c in zip(times[1:], mains[1:])])
    assert kept.tolist() == [1, 2, 3, 4] and snippets.shape == (4, 3, 15)
    assert_array_equal(snippets.numpy(), expected)

    basis = sc.fit_basis(on_device, times[1:], mains[1:], before=5, after=10, components=2)
    assert_allclose(abs(basis), abs(np.linalg.svd(expected[:, 0].astype(np.float64))[2][:2]), atol=1e-8)
    features = sc.svd_features(traces, times[1:], mains[1:], near, basis, before=5)
    assert_close(features, np.einsum("snt,ct->scn", expected, basis), traces)
    assert sc.extract_snippets(traces, [], [], near, before=5, after=10)[0].shape == (0, 3, 15)
    assert sc.svd_features(traces, [], [], near, basis, before=5).shape == (0, 2, 3)


def test_the_template_filter_finds_lags_and_scales(traces):
    template = np.outer([1, 2, 3, 4], [1.0, -4.0, 2.0])
    traces[:] = 0
    traces[:, 101:104] += 2 * template
    rest, lags, fitted = sc.template_filter(traces, template, [100, 9000], centre=1)
    assert (lags.tolist(), fitted.tolist()) == ([2, 0], [True, False])
    assert_close(rest, np.zeros_like(traces), traces)
    assert traces.any()


def test_traces_in_the_other_layout_get_a_warning():
    with pytest.warns(UserWarning, match="pass their .T"):
        sc.noise_level(np.ones((3000, 4)), device="host")


MISTAKES = {
    "unknown device": lambda: sc.decimate(NOISE, 2, device="gpu"),
    "cuda:200 is not": lambda: sc.to_device(NOISE, "cuda:200"),
    "1 or 2 axes": lambda: sc.decimate(NOISE[None], 2),
    "real numbers": lambda: sc.decimate(NOISE * 1j, 2),
    "masked": lambda: sc.decimate(np.ma.masked_less(NOISE, 0), 2),
    "factor is -2": lambda: sc.decimate(NOISE, -2),
    "up is 1.5": lambda: sc.resample(NOISE, 1.5, 2),
    "window is nan": lambda: sc.median_filter(NOISE, np.nan),
    "odd": lambda: sc.median_filter(NOISE, 4),
    "use one of zero": lambda: sc.median_filter(NOISE, 3, edge="reflect"),
    "rows": lambda: sc.sosfiltfilt(NOISE, BAND),
    "padding": lambda: sc.sosfiltfilt(BAND, NOISE[:, :5]),
    "take two": lambda: sc.butter(3, 300, "bandpass", fs=FS),
    "2 values for 4": lambda: sc.peak_candidates(NOISE, [1, 2]),
    "from 0 to 3": lambda: sc.fit_basis(NOISE, [9], [4], before=1, after=1, components=1),
    "height is an array": lambda: sc.find_peaks(NOISE[:2], height=np.array([1, 2])),
    "width is an array": lambda: sc.find_peaks(NOISE[:2], width=[1, 2]),
    "channel 0 is -50": lambda: sc.peak_candidates(NOISE, -50),
    "channel 3 is NaN": lambda: sc.detect_spikes(NOISE, [1, 1, 1, np.nan], sc.Neighbourhoods(LINE)),
    "steady is 'False'": lambda: sc.sosfilt(BAND, NOISE, steady="False"),
    "fs is '3'": lambda: sc.butter(3, 300, "lowpass", fs="3"),
    "radius_um is None": lambda: sc.Neighbourhoods(LINE, radius_um=None),
    "give integers": lambda: sc.template_filter(NOISE[0], [1.0], [0.25], centre=0),
    "channels": lambda: sc.detect_spikes(NOISE[:3], 5, sc.Neighbourhoods(LINE)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_is_named(message, monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
