"""What all commands share: exit codes and error messages, loading the config, and stopping on a signal."""

import gc
import logging
import os
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Callable

from streamsample.cli import logs
from streamsample.config.pipeline import Config
from streamsample.errors import StreamsampleError, UnavailableError

log = logging.getLogger(__name__)
_DATASET_EXTRA_MODULES = ("pandas", "sklearn", "imblearn")
# A shell reports 128 plus the signal's number for a process that a signal ends.
_EXIT_INTERRUPTED = 128 + signal.SIGINT
_EXIT_BROKEN_PIPE = 128 + signal.SIGPIPE


def guarded(command: Callable[[], int]) -> int:
    """Runs a command and returns its exit code. An expected error is logged as one line, with no traceback."""
    # Batches make many objects and no cycles. At the default threshold, collection takes a fifth of the time.
    gc.set_threshold(200_000)
    logs.set_up()
    try:
        exit_code = command()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python flushes stdout again at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except UnavailableError as error:
        log.error("%s", error)
        return os.EX_TEMPFAIL
    except (StreamsampleError, OSError) as error:
        log.error("%s", error)
        return 1
    except ModuleNotFoundError as error:
        if error.name in _DATASET_EXTRA_MODULES:
            log.error('%s; the work on tables needs streamsample\'s extra "dataset"', error)
        else:
            log.error("%s", error)
        return 1
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except Exception:
        log.exception("this is a fault in streamsample")  # The log removes secrets from the traceback.
        return 1
    return exit_code


def load_config(args: Namespace) -> Config:
    """Loads the config, and sets up the log to use its format and to hide its secrets."""
    config = Config.load(args.config)
    as_json = config.monitoring.log_format == "json" and args.command == "run"
    logs.set_up(as_json, config.name, config.secrets())
    return config


def on_signal(finish: Callable[[], None]) -> None:
    """Arranges for `finish` to be called on SIGTERM or Ctrl-C."""

    def handle(number: int, _frame: object) -> None:
        if number == signal.SIGINT:  # A second Ctrl-C ends the process at once, which is safe too.
            signal.signal(number, signal.SIG_DFL)
        # `finish` gets its own thread, because the interrupted code may hold a lock that it needs.
        threading.Thread(target=finish).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
