"""Small wheels with planted native code, for the tests of the audit and of the release gate."""

import base64
import hashlib
import platform
import shutil
import subprocess
import sysconfig
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest

X86 = "cp311-abi3-manylinux_2_28_x86_64"
ARM = "cp311-abi3-manylinux_2_28_aarch64"
PURE = "py3-none-any"

needs_gcc = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64") or not shutil.which("gcc"),
    reason="plants code with an x86-64 gcc",
)
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")

# The compiler vectorises this loop with whatever its flags allow.
SUM = "int all[64]; {attribute} int sum(void) {{ int s = 0; for (int i = 0; i < 64; i++) s += all[i]; return s; }}"
EXTENSION = """
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native"};
int sum(void);
PyMODINIT_FUNC PyInit__native(void) { return sum() ? NULL : PyModuleDef_Init(&definition); }
"""


@cache
def compiled(source, *flags):
    """Returns the bytes of a library, or with `-pie` or `-no-pie` a program, built from C source."""
    kind = [] if {"-pie", "-no-pie"} & set(flags) else ["-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-O3", *kind, *flags, f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", f"{folder}/out"]
        subprocess.run(command, input=source, text=True, check=True)
        return Path(folder, "out").read_bytes()


def extension(*flags, attribute=""):
    """Returns an extension module `_native` that runs a vectorised loop when imported."""
    return compiled(EXTENSION + SUM.format(attribute=attribute), *flags)


def as_aarch64(elf):
    """Returns `elf` with a header that claims the other architecture."""
    return elf[:18] + (183).to_bytes(2, "little") + elf[20:]


def write_wheel(folder, files, *, name="planted", version="1.0", tag=X86, requires=()):
    """Writes an installable wheel that holds `files`, a mapping of names to text or bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Description-Content-Type: text/plain"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(headers) + "\n\nA wheel for a test.\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(tag == PURE).lower()}\nTag: {tag}\n",
    }
    path, record = Path(folder, f"{stem}-{tag}.whl"), []
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            info = zipfile.ZipInfo(member)
            info.external_attr = 0o100755 << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{member},sha256={digest},{len(data)}\n")
        archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), "".join(record) + f"{stem}.dist-info/RECORD,,\n")
    return path


def native_wheel(folder, elf, *, init="from . import _native", **options):
    """Writes a wheel of one package with `elf` as its extension module."""
    package = options.get("name", "planted").replace("-", "_")
    return write_wheel(folder, {f"{package}/__init__.py": init, f"{package}/_native.abi3.so": elf}, **options)
