"""From a kernel's description to a function in memory, by way of the disk cache."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tinflow_runtime import version
from tinflow_runtime.compiler import disk_cache
from tinflow_runtime.compiler.kernels import Kernel, LoopKernel
from tinflow_runtime.compiler.target import Target


class NativeFunction:
    """Machine code, which stays in memory for as long as this object does."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self.address: int = library["kernel"]


# Two passes to leave out, and how to restore them. The scheduler hoists a tile's loads until they spill, whereas the
# order that we write is good. Strength reduction takes over half the time of compiling, and our addresses are simple.
_OPTIONS = (("-enable-misched=false", "-enable-misched=true"), ("-disable-lsr=true", "-disable-lsr=false"))

#: The packages whose sources are part of every cache key: the compiler, and all the layers that it may import.
GENERATOR_PACKAGES = ("compiler", "ops", "core")

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_serials = itertools.count()
_loaded: weakref.WeakValueDictionary[str, NativeFunction] = weakref.WeakValueDictionary()
# Plans own their kernels. The latest are also held here, since a dropped plan is often followed by its like.
_recent: deque[NativeFunction] = deque(maxlen=1024)


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple())
    return machine.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@cache
def _linker(target: Target) -> Any:
    _machine(target)
    return llvm.create_lljit_compiler(use_jit_link=True)


def _read_sources(directory: str) -> Iterator[bytes]:
    """Yields the name and content of each Python file under `directory`, in a fixed order."""
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            with open(entry.path, "rb", buffering=0) as file:
                yield from (entry.name.encode(), file.read())
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _read_sources(entry.path)


@cache
def _compute_generator_digest() -> bytes:
    """Hashes all that determines machine code, apart from a kernel's description and the target."""
    versions = version.__version__, llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple()
    digest = hashlib.sha256(repr(versions).encode())
    for package in GENERATOR_PACKAGES:
        for data in _read_sources(str(Path(version.__file__).with_name(package))):
            digest.update(data)
    return digest.digest()


def _object_code(text: str, target: Target) -> bytes:
    machine, module = _machine(target), llvm.parse_assembly(text)
    module.verify()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # LLVM has these options only for the whole process, which others, such as Numba, may share.
    for ours, _ in _OPTIONS:
        llvm.set_option("tinflow", ours)
    try:
        image: bytes = machine.emit_object(module)
    finally:
        for _, default in _OPTIONS:
            llvm.set_option("tinflow", default)
    return image


def source(kernel: Kernel, target: Target) -> str:
    """A kernel's LLVM IR."""
    from tinflow_runtime.compiler.cpu import code, loops, products

    writer = code.Code(target)
    if isinstance(kernel, LoopKernel):
        loops.emit(writer, kernel)
    else:
        products.emit(writer, kernel)
    return writer.text()


def load(description: str, target: Target, write: Callable[[], str]) -> NativeFunction:
    """The function `kernel` of the IR that `write` returns. That is only called for a new `description`."""
    key = hashlib.sha256(_compute_generator_digest() + repr(target).encode() + description.encode()).hexdigest()
    with _lock:
        function = _loaded.get(key)
        if function is None:
            image = disk_cache.get(key)
            if image is None:
                image = _object_code(write(), target)
                disk_cache.put(key, image)
            builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol("kernel")
            function = _loaded[key] = NativeFunction(builder.link(_linker(target), f"kernel{next(_serials)}"))
            _recent.append(function)
        return function


def compile_kernel(kernel: Kernel, target: Target) -> NativeFunction:
    """The machine code of a kernel."""
    return load(repr(kernel), target, lambda: source(kernel, target))


@cache
def spin_hint(target: Target) -> NativeFunction:
    """A function that tells the CPU that this thread is only waiting."""
    name, argument = ("llvm.aarch64.hint", "i32") if target.name == "neon" else ("llvm.x86.sse2.pause", "")
    call = f"call void @{name}({argument and 'i32 1'})"
    text = f"declare void @{name}({argument}) define void @kernel() nounwind {{ {call} ret void }}"
    return load(text, target, lambda: text)
