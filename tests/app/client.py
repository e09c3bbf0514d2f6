"""A program that calls the HSA runtime by itself, so that tests of the server need no ROCm. It runs one scene."""

import ctypes
import os
import sys
import threading
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

hsa = ctypes.CDLL("libhsa-runtime64.so.1")
hsa.hsa_signal_wait_scacquire.restype = ctypes.c_int64
Handler = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64, c_void_p)
Visitor = ctypes.CFUNCTYPE(ctypes.c_int, c_uint64, c_void_p)


def listed(function, *arguments):
    found = []
    assert function(*arguments, Visitor(lambda handle, _: found.append(c_uint64(handle)) or 0), None) == 0
    return found


def signal(value):
    made = c_uint64()
    assert hsa.hsa_signal_create(ctypes.c_int64(value), 0, None, byref(made)) == 0
    return made


def wait_for_ever():
    print(os.getpid(), flush=True)
    hsa.hsa_signal_wait_scacquire(signal(1), 0, c_uint64(0), c_uint64(-1), 0)


def unsupported():
    sys.exit(hsa.hsa_amd_ipc_memory_create(None, c_size_t(1), None) != 0)


def bad_pointers():
    _, gpu = listed(hsa.hsa_iterate_agents)
    pool, memory = listed(hsa.hsa_amd_agent_iterate_memory_pools, gpu)[0], c_void_p()
    assert hsa.hsa_agent_get_info(gpu, 0, c_void_p(8)) == 0x1001
    assert hsa.hsa_amd_memory_pool_allocate(pool, c_size_t(1 << 50), 0, byref(memory)) == 0x1003
    assert hsa.hsa_amd_memory_pool_allocate(pool, c_size_t(16), 0, byref(memory)) == 0
    assert hsa.hsa_memory_copy(memory, b"x" * 17, c_size_t(17)) == 0x1001
    assert hsa.hsa_memory_copy(memory, b"y" * 16, c_size_t(16)) == 0
    back = ctypes.create_string_buffer(16)
    assert hsa.hsa_memory_copy(back, memory, c_size_t(16)) == 0
    assert back.raw == b"y" * 16
    assert [hsa.hsa_amd_memory_pool_free(memory) for _ in range(2)] == [0, 0x1003]


def forked():
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0 and len(listed(hsa.hsa_iterate_agents)) == 2
    else:
        os._exit(hsa.hsa_signal_create(0, 0, None, byref(c_uint64())) != 0x100B)


def handler():
    seen, watched = [], signal(1)
    callback = Handler(lambda value, _: bool(seen.append(value)))
    assert hsa.hsa_amd_signal_async_handler(watched, 2, ctypes.c_int64(1), callback, None) == 0
    assert hsa.hsa_signal_wait_scacquire(watched, 0, c_uint64(0), c_uint64(10**7), 0) == 1 and not seen
    hsa.hsa_signal_subtract_relaxed(watched, ctypes.c_int64(3))
    deadline = time.monotonic() + 30
    while not seen and time.monotonic() < deadline:
        time.sleep(0.01)
    assert seen == [-2]


def teardown():
    """As HIP's does at exit, the handler has signals of its own to destroy while the main thread frees what it uses."""
    own, finished = [signal(0) for _ in range(500)], []
    callback = Handler(lambda *_: bool(finished.append([hsa.hsa_signal_destroy(each) for each in own])))
    other, watched = signal(0), signal(1)
    assert hsa.hsa_amd_signal_async_handler(watched, 2, ctypes.c_int64(1), callback, None) == 0
    hsa.hsa_signal_subtract_relaxed(watched, ctypes.c_int64(1))
    assert hsa.hsa_signal_destroy(other) == 0
    assert finished == [[0] * 500]


def blocked_handler():
    released = threading.Event()
    callback = Handler(lambda *_: not released.wait())
    assert hsa.hsa_amd_signal_async_handler(signal(0), 2, ctypes.c_int64(1), callback, None) == 0
    assert not any(hsa.hsa_signal_destroy(signal(0)) for _ in range(1000))
    released.set()


assert hsa.hsa_init() == 0
globals()[sys.argv[1]]()
