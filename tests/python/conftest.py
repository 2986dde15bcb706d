import signal

# A runner that starts the tests in the background leaves Ctrl-C ignored, here and in every process that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)
