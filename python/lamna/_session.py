"""What pipelines and chats share: a session, and long calls that Ctrl-C can stop."""

import ctypes
import dataclasses
import logging
import queue
import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Self, TypedDict, TypeVar

from lamna import _library as c

T = TypeVar("T")


class Progress(NamedTuple):
    phase: str  # "download", "prepare", "load", "encode", "denoise" or "decode"
    done: int
    total: int  # 0 is unknown
    item: str  # what is being worked on, such as a file


Watcher = Callable[[Progress], object]
Job = Callable[[Any, Callable[[str], None]], T]  # takes lamna_callbacks, and a way to stream text


class Placement(TypedDict, total=False):
    device: str  # "cuda://0"; without it, the best
    precision: str  # "fp32", "fp16", "bf16" or "fp8"; without it, the device's own
    memory_limit: int  # bytes on the device
    ondemand: bool  # hold one network's weights at a time
    target: str  # the card to compile for, such as "gfx1100"


def version() -> str:
    return c.decode(c.library().lamna_version())


def devices() -> dict[str, str]:
    """Each device's name by its URI, the best first."""
    found = {}

    def visit(_: int, device: Any) -> None:
        if device[0].present:
            found[c.decode(device[0].uri)] = c.decode(device[0].text)

    c.library().lamna_devices(c.on_device(visit), None)
    return found


def check_names(values: dict[str, Any], known: type) -> None:
    if unknown := values.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


_log_notice = c.on_notice(lambda _, text: logging.getLogger("lamna").warning(c.decode(text)))


@dataclasses.dataclass
class Handles:
    """The C objects, apart from their owner so that they can be closed once it is gone."""

    close_model: Callable[[Any], None]
    session: ctypes.c_void_p = dataclasses.field(default_factory=ctypes.c_void_p)
    model: ctypes.c_void_p = dataclasses.field(default_factory=ctypes.c_void_p)
    in_use: Any = dataclasses.field(default_factory=threading.RLock)
    closing: bool = False

    def close(self) -> None:
        self.closing = True
        with self.in_use:
            self.close_model(self.model)
            c.library().lamna_session_close(self.session)


class Session:
    """One model on one device. Any thread may use it; calls take turns."""

    device: str

    def __init__(self, kind: str, placement: Placement) -> None:
        values: dict[str, Any] = dict(placement)
        check_names(values, Placement)
        if "precision" in values:
            number = ctypes.c_int()
            c.call("lamna_precision_parse", c.encode(values["precision"]), ctypes.byref(number))
            values["precision"] = number.value
        options = c.session_options(notice=_log_notice, **values)
        self._handles = handles = Handles(getattr(c.library(), f"lamna_{kind}_close"))
        self._finalizer = weakref.finalize(self, handles.close)
        c.call("lamna_session_open", ctypes.byref(options), ctypes.byref(handles.session))
        self.device = c.decode(c.library().lamna_session_device(handles.session)[0].uri)

    def close(self) -> None:
        """Stops what is running, and gives the device's memory back."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, kind: str, name: bytes | None, options: Any, watcher: Watcher | None) -> None:
        def job(callbacks: Any, _: object) -> None:
            options.callbacks = callbacks
            session, model = self._handles.session, ctypes.byref(self._handles.model)
            c.call(f"lamna_{kind}_open", session, name, ctypes.byref(options), model)

        self._run(job, watcher)

    def _stream(self, job: Job[T], watcher: Watcher | None) -> Generator[str, None, T]:
        """Yields the job's text, and returns its result.

        Python raises KeyboardInterrupt only in its main thread, and loses an exception that is
        raised inside a callback from C. So the job gets a thread, and this one hears from it.
        """
        events: queue.SimpleQueue[Progress | str | None] = queue.SimpleQueue()
        stop = threading.Event()
        outcome: list[Any] = []

        def report(_: int, progress: Any) -> None:
            now = progress[0]
            phase = c.decode(c.library().lamna_phase_name(now.phase))
            events.put(Progress(phase, now.done, now.total, c.decode(now.item or b"")))

        callbacks = c.callbacks(
            progress=c.on_progress(report) if watcher else c.on_progress(),
            cancelled=c.on_cancelled(lambda _: stop.is_set() or self._handles.closing),
        )

        def work() -> None:
            try:
                with self._handles.in_use:
                    if self._handles.closing:
                        raise ValueError("the model is closed")
                    outcome.append(job(ctypes.pointer(callbacks), events.put))
            except BaseException as error:
                outcome.append(error)
            events.put(None)

        try:
            threading.Thread(target=work, name="lamna", daemon=True).start()
            while (event := events.get()) is not None:
                if isinstance(event, str):
                    yield event
                elif watcher:
                    watcher(event)
        finally:
            stop.set()  # the next call waits for the step that is under way
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()
        result: T = outcome[0]
        return result

    def _run(self, job: Job[T], watcher: Watcher | None) -> T:
        """The same for a job that streams no text."""
        try:
            next(self._stream(job, watcher))
        except StopIteration as end:
            result: T = end.value
        return result
