import atexit
import gc
import os
import sys


def start() -> None:
    # Suites are UTF-8, so their commands and file names must be too, whatever the locale.
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Imports and suites make many objects that live to the end. Looking for cycles among them, as they
    # are made and again at exit, takes a fifth of a short run.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    try:
        from bonsai_eval.cli.main import main

        main()
    except KeyboardInterrupt:  # It may come while the imports are still under way.
        sys.exit(130)


if __name__ == "__main__":
    start()
