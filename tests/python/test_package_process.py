"""The package as a guest in a process: imports, signals, forks and its stubs."""

import os
import subprocess
import sys
import textwrap

import pytest


def run(code):
    environment = os.environ | {"SPIKECUBE_DEVICE": "host"}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_only_numpy_is_needed_until_more_is_used():
    printed = run("""
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "spikeinterface", "scipy", "distributed"]))
        import spikecube
        from spikecube import *
        print(median_filter([1, 9, 2], 3))
        for use in (lambda: spikecube.HDBSCAN, lambda: sort("a.bin"), lambda: __import__("spikecube.spikeinterface")):
            try:
                use()
            except ImportError as error:
                print(error)
    """)
    assert "[1. 2. 2.]" in printed and "spikecube[sklearn]" in printed
    assert printed.count("spikecube[spikeinterface]") == 2


def test_ctrl_c_ends_a_clustering_that_has_released_the_gil():
    # Uninterrupted, this takes hours. The timer's thread can only run if the GIL is free.
    printed = run("""
        import signal, threading, numpy, spikecube
        points, estimator = numpy.random.default_rng(0).random((1_000_000, 32), numpy.float32), spikecube.HDBSCAN()
        native = spikecube._native.hdbscan

        def interrupted(*arguments):
            threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
            return native(*arguments)

        spikecube._native.hdbscan = interrupted
        try:
            estimator.fit(points)
        except KeyboardInterrupt:
            print("interrupted", hasattr(estimator, "labels_"))
    """)
    assert printed == "interrupted False\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_is_refused_and_does_not_hang():
    printed = run("""
        import os, spikecube
        spikecube.median_filter([1, 9, 2], 3)
        if os.fork():
            os.wait()
        else:
            try:
                spikecube.median_filter([1, 9, 2], 3)
            except RuntimeError as error:
                print(error)
    """)
    assert "spawn" in printed
