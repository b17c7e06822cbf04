"""Data servers on loopback, in threads of the test's process."""

import threading
from contextlib import contextmanager

import numpy as np

from ppdet_lite.loader.supplier import Supplier
from ppdet_lite.serving.data import make_app
from ppdet_lite.serving.hosting import Listener
from ppdet_lite.structures import Column
from tests.serving.servers import wait_until


class Running:
    """Counts its batches, and passes each through `change`."""

    def __init__(self, supplier, url):
        self.supplier, self.url, self.batches = supplier, url, 0
        self.address = url.removeprefix("http://")
        self._real, supplier.batch = supplier.batch, self._batch
        self.restart()

    def restart(self, supplier=None):
        self.app = make_app(supplier or self.supplier, max_queue=64)

    def change(self, data):
        return data

    def _batch(self, request):
        data = self.change(self._real(request))
        self.batches += 1
        return data

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@contextmanager
def serving(supplier, token=None):
    with supplier, Listener("127.0.0.1", 0, token) as listener:
        running = Running(supplier, listener.url)
        server = listener.server(running)
        thread = threading.Thread(target=server.run, args=([listener._socket],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield running
        finally:
            server.should_exit = True
            thread.join()


def serving_reader(reader, dataset, token=None, **options):
    return serving(Supplier(reader, dataset, 1, **options), token)


def contents(value):
    """Equal only for the same types and the same bits."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, list | tuple | np.ndarray):
        return type(value), [contents(item) for item in value]
    if isinstance(value, dict):
        return [(key, contents(item)) for key, item in value.items()]
    if isinstance(value, Column) or hasattr(value, "pixels"):
        return type(value), contents(vars(value))
    return type(value), value


def load(reader, dataset, epochs=(0,), start=0, **options):
    with reader(dataset, 0, **options) as loader:
        return [contents(one) for epoch in epochs for one in loader.host_batches(epoch, start)]
