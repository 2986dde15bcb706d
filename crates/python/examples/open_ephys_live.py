"""Print the spikes of a sort's units from the Open Ephys GUI's ZMQ Interface, until Ctrl-C or a silence.

    pip install spikecube pyzmq
    python open_ephys_live.py sorted tcp://127.0.0.1:5556

Put the plugin before any filter, and select the stream and all the channels of the model's recording.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator

import numpy as np
import zmq
from numpy.typing import NDArray

import spikecube

# The plugin sends a message for each channel of each block. ZMQ drops those past this many, which makes a gap.
MOST_WAITING = 50_000
# A calibrated clock differs from day to day by less than this share.
RATE_TOLERANCE = 1e-3


def blocks(socket: zmq.Socket[bytes], live: spikecube.Live, rate: float) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Each whole block's first sample and its frames, in stored units."""
    gains = dict(zip(live.sorted_columns, live.uv_per_bit))
    first, missing = None, set(gains)
    while True:
        envelope, header, *data = socket.recv_multipart()
        if not envelope.startswith(b"DATA"):
            continue
        content = json.loads(header)["content"]
        if abs(content["sample_rate"] / rate - 1) > RATE_TOLERANCE:
            sys.exit(f"the stream has {content['sample_rate']} Hz, and the model {rate} Hz: select the model's stream")
        if content["sample_num"] != first:
            if first is not None and missing:
                print(f"the block at sample {first} lacks the channels {sorted(missing)}", file=sys.stderr)
            first, missing = content["sample_num"], set(gains)
            frames = np.zeros((content["num_samples"], live.columns), np.float32)
        if (channel := content["channel_num"]) in missing:
            frames[:, channel] = np.frombuffer(data[0], "<f4") / gains[channel]
            missing.remove(channel)
            if not missing:
                yield content["sample_num"], frames


def show(spikes: spikecube.LiveSpikes) -> None:
    lines = (f"{sample}\t{unit}\t{amplitude:.3f}\n" for sample, unit, amplitude in zip(*spikes))
    print("".join(lines), end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the folder of a sort of the same probe")
    parser.add_argument("address", help="the plugin's data port, as tcp://127.0.0.1:5556")
    parser.add_argument("--timeout", type=float, default=10, help="end after this many seconds of silence")
    args = parser.parse_args()
    model = spikecube.SortModel.load(args.model)
    live = spikecube.Live(model)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.rcvhwm = MOST_WAITING
        socket.rcvtimeo = round(1000 * args.timeout)
        socket.subscribe(b"")
        socket.connect(args.address)
        with contextlib.suppress(zmq.Again, KeyboardInterrupt):
            for first, frames in blocks(socket, live, model.sample_rate):
                if first < live.status.next_sample:
                    print("the acquisition has begun again", file=sys.stderr)
                    break
                show(live.push(frames, first))
    show(live.flush())
    print(live.status, file=sys.stderr)


if __name__ == "__main__":
    main()
