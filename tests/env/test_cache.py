"""The block cache."""

import collections
import gc
import random
import subprocess
import sys
import threading
import time

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tinflow_env import cache as cache_module
from tinflow_env import errors
from tinflow_env.cache import BlockCache
from tinflow_env.threads import Thread

FILES = {"a": bytes(range(22)), "b": bytes(range(100, 116)), "empty": b""}
NAMES = st.sampled_from(list(FILES))
PATIENCE = 60  # Only a broken cache waits this long.


def fetch_file(name, offset, n):
    return FILES[name][offset : offset + n]


def pruners():
    return [thread for thread in threading.enumerate() if thread.name == "tinflow-cache-pruner"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class CacheMachine(RuleBasedStateMachine):
    """Checks each fetch and the size against a plain list of (name, offset, length, time), least recent first."""

    cache = None

    @initialize(block_size=st.sampled_from([4, 8, 1, 0]), max_bytes=st.sampled_from([12, 99, 3, 0]), age=st.booleans())
    def create(self, block_size, max_bytes, age):
        self.now, self.failing = 0, False
        self.blocks, self.signatures, self.fetches, self.expected_fetches = [], {}, [], []
        self.cache = BlockCache(block_size, max_bytes, 3 * age, self.fetch, lambda: self.now)
        self.cache._stop.set()  # Pruning is a step of the model, so that its moment is known.

    def teardown(self):
        if self.cache:
            self.cache.close()

    def fetch(self, *request):
        self.fetches.append(request)
        if self.failing:
            raise errors.UnavailableError("down")
        return fetch_file(*request)

    def forget(self, name):
        self.blocks = [block for block in self.blocks if block[0] != name]

    def is_stale(self, block):
        return self.cache.max_staleness and self.now - block[3] > self.cache.max_staleness

    def expect_read(self, name, offset, n):
        """Updates the model, and returns the class of the error to expect."""
        size = self.cache.block_size
        if n == 0:
            return None
        at_end = errors.OutOfRangeError if offset >= len(FILES[name]) else None
        if size == 0 or n > self.cache.max_bytes:
            self.expected_fetches.append((name, offset, n))
            return errors.UnavailableError if self.failing else at_end
        for start in sorted({position // size * size for position in range(offset, offset + n)}):
            block = next((block for block in self.blocks if block[:2] == (name, start)), None)
            if block and self.is_stale(block):
                self.forget(name)
            if block in self.blocks:
                self.blocks.remove(block)
            else:
                self.expected_fetches.append((name, start, size))
                if self.failing:
                    return errors.UnavailableError
                block = name, start, len(fetch_file(name, start, size)), self.now
            self.blocks.append(block)
            while sum(held[2] for held in self.blocks) > self.cache.max_bytes:
                del self.blocks[0]
            if block[2] < size:
                break
        return at_end

    @rule(reads=st.lists(st.tuples(NAMES, st.integers(0, 26), st.integers(0, 14)), min_size=1, max_size=6))
    def read(self, reads):
        for name, offset, n in reads:
            if error := self.expect_read(name, offset, n):
                with pytest.raises(error):
                    self.cache.read(name, offset, n)
            else:
                assert self.cache.read(name, offset, n) == fetch_file(name, offset, n)

    @rule(name=NAMES, offset=st.integers(0, 26), n=st.integers(0, 14))
    def read_while_the_server_is_down(self, name, offset, n):
        self.failing = True
        self.read([(name, offset, n)])
        self.failing = False

    @rule(seconds=st.integers(1, 4))
    def wait(self, seconds):
        self.now += seconds

    @rule()
    def prune(self):
        self.cache.prune()
        for block in list(filter(self.is_stale, self.blocks)):
            self.forget(block[0])

    @rule(name=NAMES, signature=st.integers(0, 1))
    def check_signature(self, name, signature):
        same = self.signatures.get(name, signature) == signature
        assert self.cache.check_signature(name, signature) == same
        self.signatures[name] = signature
        if not same:
            self.forget(name)

    @rule(name=NAMES)
    def remove_file(self, name):
        self.cache.remove_file(name)
        self.forget(name)

    @rule()
    def flush(self):
        self.cache.flush()
        self.blocks = []

    @invariant()
    def agrees(self):
        assert self.fetches == self.expected_fetches
        assert self.cache.size == sum(block[2] for block in self.blocks)


TestAgainstModel = CacheMachine.TestCase
TestAgainstModel.settings = settings(max_examples=200, stateful_step_count=25)


def test_sixteen_threads_fetch_each_block_once():
    data = random.Random(0).randbytes(64 * 32)
    fetches = []
    start = threading.Barrier(16)

    def fetch(name, offset, n):
        fetches.append(offset)
        time.sleep(0.002)  # Lets the others pile up on this block.
        return data[offset : offset + n]

    def reader():
        start.wait(PATIENCE)
        return b"".join(cache.read("f", offset, 16) for offset in range(0, len(data), 16))

    cache = BlockCache(64, len(data), 0, fetch)
    threads = [Thread(f"reader {number}", reader) for number in range(16)]
    assert all(thread.join(PATIENCE) == data for thread in threads)
    assert collections.Counter(fetches) == dict.fromkeys(range(0, len(data), 64), 1)


def test_different_blocks_are_fetched_at_the_same_time():
    together = threading.Barrier(4)

    def fetch(*request):
        together.wait(PATIENCE)
        return fetch_file(*request)

    cache = BlockCache(4, 99, 0, fetch)
    threads = [Thread("reader", lambda offset=offset: cache.read("a", offset, 4)) for offset in range(0, 16, 4)]
    assert b"".join(thread.join(PATIENCE) for thread in threads) == FILES["a"][:16]


class HeldFetch:
    """A cache whose first fetch is held up, with a second reader waiting for it."""

    def __init__(self, first_outcome):
        self.release, self.count = threading.Event(), 0
        self.first_outcome = first_outcome
        self.cache = BlockCache(4, 99, 0, self.fetch)
        self.fetcher = Thread("fetcher", lambda: self.cache.read("a", 0, 4))
        wait_until(lambda: self.count)
        settled, waiting = self.cache._files["a"][0].settled, threading.Event()
        settled.wait = lambda: (waiting.set(), threading.Event.wait(settled))
        self.waiter = Thread("waiter", lambda: self.cache.read("a", 0, 4))
        assert waiting.wait(PATIENCE)

    def fetch(self, *request):
        self.count += 1
        if self.count > 1:
            return fetch_file(*request)
        self.release.wait(PATIENCE)
        return self.first_outcome()


def test_failed_fetch_reaches_only_its_caller():
    held = HeldFetch(lambda: 1 / 0)
    held.release.set()
    with pytest.raises(ZeroDivisionError):
        held.fetcher.join(PATIENCE)
    assert (held.waiter.join(PATIENCE), held.count) == (FILES["a"][:4], 2)


@pytest.mark.parametrize("drop", [BlockCache.flush, lambda cache: cache.remove_file("a")])
def test_block_dropped_in_mid_fetch_serves_its_readers_and_is_not_kept(drop):
    held = HeldFetch(lambda: b"old!")
    drop(held.cache)
    held.release.set()
    assert held.fetcher.join(PATIENCE) == held.waiter.join(PATIENCE) == b"old!"
    assert (held.cache.size, held.cache.read("a", 0, 4)) == (0, FILES["a"][:4])


def test_short_block_before_data_is_internal():
    cache = BlockCache(4, 99, 0, lambda name, offset, n: b"xx" if offset == 0 else b"xxxx")
    cache.read("f", 4, 4)
    with pytest.raises(errors.InternalError):
        cache.read("f", 0, 1)


def test_empty_and_failed_later_blocks_do_not_break_valid_reads():
    cache = BlockCache(4, 99, 0, lambda name, offset, n: 1 / 0 if offset == 8 else b"xx"[offset:])
    with pytest.raises(errors.OutOfRangeError):
        cache.read("f", 4, 1)
    with pytest.raises(ZeroDivisionError):
        cache.read("f", 8, 1)
    assert cache.read("f", 0, 4) == b"xx"


def test_negative_numbers_are_refused():
    with pytest.raises(errors.InvalidArgumentError):
        BlockCache(-1, 1, 0, fetch_file)
    with pytest.raises(errors.InvalidArgumentError):
        BlockCache(1, 1, 0, fetch_file).read("a", -1, 1)


def test_pruning_thread_drops_stale_files_and_ends_with_a_dropped_cache(monkeypatch):
    monkeypatch.setattr(cache_module, "_PRUNE_INTERVAL", 0.001)
    now = [0]
    caches = [BlockCache(4, 99, 10, fetch_file, lambda: now[0])]
    for now[0], name, offset in (0, "a", 0), (5, "a", 4), (5, "b", 0):
        caches[0].read(name, offset, 1)
    now[0] = 11
    wait_until(lambda: caches[0].size == 4)
    caches.clear()
    gc.collect()
    wait_until(lambda: not pruners())


def test_close_does_not_wait_out_the_interval(monkeypatch):
    monkeypatch.setattr(cache_module, "_PRUNE_INTERVAL", 10 * PATIENCE)
    with BlockCache(4, 99, 0, fetch_file):
        assert not pruners()
    cache = BlockCache(4, 99, 1, fetch_file)
    assert len(pruners()) == 1
    Thread("closer", cache.close, daemon=True).join(PATIENCE)
    cache.close()
    assert not pruners()


def test_unclosed_cache_lets_the_process_end():
    script = "from tinflow_env.cache import BlockCache; cache = BlockCache(1, 1, 1, print)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)
