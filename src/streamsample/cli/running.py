"""What every command's process does first and last."""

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
_DATASET = ("pandas", "sklearn", "imblearn")


def guarded(command: Callable[[], int]) -> int:
    """The command's exit code, with any error as one line."""
    gc.set_threshold(200_000)  # batches make many objects and no cycles; the default costs a fifth of the time
    logs.set_up()
    try:
        code = command()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (StreamsampleError, OSError) as error:
        log.error("%s", error)
        return os.EX_TEMPFAIL if isinstance(error, UnavailableError) else 1
    except ModuleNotFoundError as error:
        log.error(
            '%s; the work on tables needs streamsample\'s extra "dataset"' if error.name in _DATASET else "%s", error
        )
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        log.exception("this is a fault in streamsample")  # through the log, which keeps secrets out
        return 1
    return code


def load_config(args: Namespace) -> Config:
    config = Config.load(args.config)
    logs.set_up(config.monitoring.log_format == "json" and args.command == "run", config.name, config.secrets())
    return config


def on_signal(finish: Callable[[], None]) -> None:
    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT:  # a second Ctrl-C ends the process at once, which is safe too
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=finish).start()  # the interrupted code may hold the event's lock

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
