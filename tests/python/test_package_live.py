"""`spikecube.Live`, and the example that feeds it from Open Ephys."""

import gc
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zmq
from numpy.testing import assert_array_equal

import spikecube

FS = 16_000
FRAMES = 3 * FS
UV_PER_BIT = 0.195
TRUE = np.arange(300, FRAMES - 300, 400) + np.random.default_rng(1).integers(0, 200, 119)


@pytest.fixture(scope="module")
def frames():
    """A tetrode with two clear units, which take turns."""
    time_ms = np.arange(-16, 32) / FS * 1e3
    shape = -np.exp(-((time_ms / 0.15) ** 2)) + 0.3 * np.exp(-(((time_ms - 0.5) / 0.3) ** 2))
    traces = np.random.default_rng(0).normal(0, 30, (FRAMES, 4))
    for at, sample in enumerate(TRUE):
        traces[sample - 16 : sample + 32] += np.outer(shape, [600, 250, 200, 50][:: 1 - 2 * (at % 2)])
    return traces.round().astype(np.int16)


@pytest.fixture(scope="module")
def folder(frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    frames.tofile(folder / "data.bin")
    with pytest.warns(UserWarning):
        model = spikecube.fit(folder / "data.bin", sample_rate=FS, channels=4, uv_per_bit=UV_PER_BIT, device="host")
    model.save(folder)
    return folder


def start(folder, **keywords):
    return spikecube.Live(spikecube.SortModel.load(folder), device="host", **keywords)


def joined(live, blocks):
    return [np.concatenate(column) for column in zip(*map(live.push, blocks), live.flush())]


def test_blocks_of_any_size_type_and_layout_give_the_true_spikes(frames, folder):
    live = start(folder)
    # The object alone holds its model.
    gc.collect()
    samples, units, amplitudes = joined(live, [frames])
    assert len(samples) == len(TRUE) and np.abs(samples - TRUE).max() <= 1
    assert len(set(units[::2])) == len(set(units[1::2])) == 1 and units[0] != units[1]
    assert np.abs(amplitudes - 1).max() < 0.25
    assert live.status[:5] == (FRAMES, FRAMES, len(TRUE), 0, 0)

    forms = [np.asfortranarray, np.float64, np.int32, np.ndarray.tolist, lambda block: block.astype(">i2")]
    blocks = [forms[at % 5](block) for at, block in enumerate(np.array_split(frames, 3001))]
    for found, expected in zip(joined(start(folder), [frames[:0], *blocks]), (samples, units, amplitudes)):
        assert_array_equal(found, expected)


def test_what_cannot_work_is_refused_and_changes_nothing(frames, folder):
    live = start(folder)
    live.push(frames[:10], 100)
    for block, first, words in [
        (frames[:10].T, None, "with the 4 columns"),
        (np.full((2, 4), np.nan), 500, "NaN at sample 500"),
        (frames[:10], 5, "must rise"),
        (frames[:10], -1, "first_sample is -1"),
    ]:
        with pytest.raises(ValueError, match=words):
            live.push(block, first)
    assert (live.status.next_sample, live.status.gaps) == (110, 0)
    with pytest.raises(ValueError, match="the step is 0 ms"):
        start(folder, step_ms=0)
    with pytest.raises(TypeError, match="SortModel.load"):
        spikecube.Live(folder)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(live)


def test_the_open_ephys_example_keeps_sample_numbers_across_a_lost_message(frames, folder):
    """The messages are those of `sendData` in the ZMQ Interface's ZmqInterface.cpp."""
    block, base = 640, 1_000_000
    lost = range(30 * block, 31 * block)
    example = Path(__file__).parents[2] / "crates/python/examples/open_ephys_live.py"
    with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
        socket.rcvtimeo = 60_000
        port = socket.bind_to_random_port("tcp://127.0.0.1")

        def send(first, channel, microvolts):
            content = {"stream": "tetrode", "channel_num": channel, "num_samples": len(microvolts)}
            content |= {"sample_num": first, "sample_rate": float(FS)}
            header = {"message_num": 1, "type": "data", "content": content, "data_size": 4 * len(microvolts)}
            socket.send_multipart([b"DATA\0", json.dumps(header).encode(), microvolts.astype("<f4").tobytes()])

        command = [sys.executable, example, folder, f"tcp://127.0.0.1:{port}", "--timeout", "60"]
        environment = os.environ | {"SPIKECUBE_DEVICE": "host"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as child:
            assert socket.recv() == b"\x01"
            socket.send_multipart([b"EVENT\0", json.dumps({"type": "event", "content": {}}).encode()])
            for first in range(0, FRAMES, block):
                for channel in range(3 if first in lost else 4):
                    send(base + first, channel, UV_PER_BIT * frames[first : first + block, channel])
            # A new acquisition counts from 0, and ends the example.
            for channel in range(4):
                send(0, channel, np.zeros(block))
            lines, messages = child.communicate(timeout=60)
    assert child.returncode == 0, messages
    assert b"lacks the channels [3]" in messages and b"gaps=1, missing_frames=640" in messages
    samples = np.array([int(line.split(b"\t")[0]) for line in lines.splitlines()]) - base
    expected = [sample for sample in TRUE.tolist() if sample not in lost]
    assert len(samples) == len(expected) and np.abs(samples - expected).max() <= 1
