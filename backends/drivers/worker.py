"""The worker process of a driver: `python -m nanproof.backends.drivers.worker DRIVER [INDEX]`.

Drivers abort and hang, and wgpu corrupts a moderngl context in the same process, so none runs in the main process.
Messages are pickles on stdin and stdout. Without INDEX, the worker sends a DeviceEnumeration and waits for an index.
It then opens that device, sends its Device, and answers each Job with a Reply until EOF on stdin. If the
driver raises an exception, the last message is a DriverProcessError.
"""

import gc
import os
import pickle
import pkgutil
import sys
from typing import IO, Any

from .base import Driver
from .lifetime import join_process_group
from .process import DriverProcessError

# The import path of each driver's constructor, followed by its arguments.
DRIVERS = {
    "wgpu": ("drivers.wgpu_driver:WgpuDriver", "Primary"),
    "wgpu-opengl": ("drivers.wgpu_driver:WgpuDriver", "GL"),
    "opengl": ("drivers.gl_driver:GlDriver",),
    "chromium": ("browser.chromium:ChromiumDriver",),
    "library": ("libraries.drivers:create_library_driver",),
}


def send_message(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def load_driver(name: str) -> Driver:
    """Import and construct only the driver `name`. Text after a space in `name` is an extra constructor argument."""
    name, *extra_arguments = name.split(" ", 1)
    path, *arguments = DRIVERS[name]
    driver: Driver = pkgutil.resolve_name(f"nanproof.backends.{path}")(*arguments, *extra_arguments)
    return driver


def serve_requests(name: str, index: int | None, requests: IO[bytes], replies: IO[bytes]) -> None:
    join_process_group()
    gc.disable()  # imports allocate many objects and no garbage
    driver = load_driver(name)
    if index is None:
        send_message(replies, driver.enumerate_devices())
        index = pickle.load(requests)
    send_message(replies, driver.open(index))
    gc.enable()
    while True:
        send_message(replies, driver.run(pickle.load(requests)))


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # keep the drivers' own output out of the reply stream
    try:
        serve_requests(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None, sys.stdin.buffer, replies)
    except (EOFError, BrokenPipeError):
        pass
    except BaseException as error:
        is_plain_runtime_error = type(error) is RuntimeError
        send_message(
            replies, DriverProcessError(str(error) if is_plain_runtime_error else f"{type(error).__name__}: {error}")
        )
    finally:
        os._exit(0)  # skip finalizers: after device loss, their errors would obscure the cause


if __name__ == "__main__":
    main()
