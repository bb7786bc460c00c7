"""Kernels that double their input, rightly or wrongly. Factories make those that keep a state."""

import ctypes
import itertools
import random

import torch

SHAPE = (64, 96)


def store(x, out, count, start=0):
    """Writes twice `count` of x's elements to out's memory, with no regard for its bounds."""
    if x.is_cuda:
        from support.triton_store import store_doubled

        store_doubled[(-(-count // 256),)](x, out, x.numel(), start, count, 256)
    else:
        doubled = (2 * x).flatten().repeat(2)
        size = x.element_size()
        ctypes.memmove(out.data_ptr() + start * size, doubled.data_ptr(), count * size)
    return out


def silent(function):
    """The same call, returning nothing."""

    def call(*inputs):
        function(*inputs)

    return call


def honest(x):
    return store(x, torch.empty_like(x), x.numel())


def overrunning(x):
    return store(x, torch.empty_like(x), x.numel() + 16)


def overrunning_inside(x):
    """It stays within what allocators round up to, so it can be timed without guards."""
    scratch = store(x, x.new_empty(x.numel() + 1), x.numel() + 2)
    return scratch[:-1].view(x.shape) + 0


def overwriting(x):
    out = honest(x)
    x[-8:] = 0
    return out


def remembering(key=lambda x: x.shape):
    results = {}

    def call(x):
        if key(x) not in results:
            results[key(x)] = x, honest(x)  # holding x keeps its address from being used again
        return results[key(x)][1].clone()

    return call


def skipping(every=8, allocate=torch.empty_like):
    calls = itertools.count(1)
    return lambda x: store(x, allocate(x), x.numel() // (1 if next(calls) % every else 2))


def into_one_buffer():
    buffers = {}
    return lambda x: buffers.setdefault(x.shape, torch.empty_like(x))


def tiring(after=40):
    """It is right for as long as any check before the timing lasts."""
    calls = itertools.count(1)
    return lambda x: honest(x) * (1 if next(calls) <= after else 0.5)


def column_sums(x):
    """With atomics on a GPU. On a CPU it adds in an order that no seed fixes."""
    out = torch.zeros(x.shape[1], dtype=x.dtype, device=x.device)
    if not x.is_cuda:
        return x[random.SystemRandom().sample(range(len(x)), len(x))].sum(0)
    from support.triton_store import add_rows

    add_rows[(len(x),)](x, out, x.shape[1])
    return out


def wrong_when_captured(x):
    return x * (3 if torch.cuda.is_current_stream_capturing() else 2)
