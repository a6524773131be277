"""Arrays on a card, made with nothing but the driver, for tests below the `ops` layer."""

import ctypes
import types

import numpy as np

from weftline import engine
from weftline.engine.cuda import loading
from weftline.jit.gpus import DeviceArray


class Driver:
    """Calls in one card's context. `call` and `ask` are those of `loading`."""

    def __init__(self, device):
        self.card = engine.hooks.card_of(device)
        self.stream = self.new_stream()

    def call(self, name, *arguments):
        with self.card.current():
            loading.call(name, *arguments)

    def ask(self, name, *arguments):
        with self.card.current():
            return loading.ask(name, ctypes.c_uint64, *arguments)

    def new_stream(self):
        return self.ask("cuStreamCreate", 1)

    def pinned(self, nbytes):
        address = self.ask("cuMemHostAlloc", nbytes, 0)
        return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)

    def write(self, address, values):
        stage = self.pinned(values.nbytes)
        stage[:] = values.reshape(-1).view(np.uint8)
        self.call("cuMemcpyHtoDAsync_v2", address, stage.ctypes.data, stage.size, self.stream)
        self.call("cuStreamSynchronize", self.stream)

    def read(self, address, nbytes):
        stage = self.pinned(nbytes)
        self.call("cuMemcpyDtoHAsync_v2", stage.ctypes.data, address, nbytes, self.stream)
        self.call("cuStreamSynchronize", self.stream)
        return stage

    def array(self, values):
        address = self.ask("cuMemAlloc_v2", values.nbytes)
        self.write(address, values)
        return Array(self, address, values.shape, values.dtype)


class Array:
    """Nothing checks that the memory is there, and nothing frees it."""

    def __init__(self, driver, address, shape, dtype):
        facts = {"shape": shape, "typestr": np.dtype(dtype).str, "data": (address, False)}
        view = np.asarray(types.SimpleNamespace(__array_interface__=facts | {"version": 3}))
        self.address, self._driver, self._nbytes = address, driver, view.nbytes
        self.__engine_var__, self._array = engine.Var(), DeviceArray(view, driver.card)

    def __engine_array__(self):
        return self._array

    def read(self):
        """What is there now. It waits for no operator."""
        content = self._driver.read(self.address, self._nbytes)
        return content.view(self._array.dtype).reshape(self._array.shape)
