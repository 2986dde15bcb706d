"""``python -m spikecube`` is the `spikecube` command."""

from ._command import main

if __name__ == "__main__":
    main()
