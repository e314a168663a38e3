"""Wheels that the audit cannot judge get a message that says why, and never a traceback."""

import io
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.wheels import PURE, extension, native_wheel, needs_gcc, write_wheel
from tinflow_audit import Verdict, audit
from tinflow_audit.cli import main, size


def refusal(path, **options):
    report = audit(path, **options)
    assert report.verdict == Verdict.CANNOT_JUDGE
    return report.problems[0]


@pytest.mark.parametrize("name", ["../out.py", "a/../../out.py", "/tmp/out.py", "..\\out.py", "C:\\out.py"])
def test_a_member_outside_the_folder(tmp_path, name):
    assert "outside the wheel's folder" in refusal(write_wheel(tmp_path, {name: ""}))


def test_a_symbolic_link(tmp_path):
    wheel, link = write_wheel(tmp_path, {}), zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(link, "..")
    assert "symbolic link" in refusal(wheel)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_member_that_hides_another(tmp_path):
    wheel = write_wheel(tmp_path, {"a.so": ""})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("a.so", "")
    assert "twice" in refusal(wheel)


def test_a_wheel_past_the_size_limit(tmp_path, capsys):
    wheel = str(write_wheel(tmp_path, {"zeros": bytes(2 << 20)}))
    assert main(["--max-size=3M", wheel]) == 0
    assert main(["--max-size=1M", wheel]) == 2
    assert "over the limit of 1,048,576" in capsys.readouterr().out


def test_sizes():
    assert [size(text) for text in ("7", "2k", "1.5M", "1g")] == [7, 2048, 3 << 19, 1 << 30]
    with pytest.raises(ValueError, match="not a size"):
        size("big")


def test_a_download_cut_short(tmp_path):
    wheel = write_wheel(tmp_path, {"a.py": "pass"})
    wheel.write_bytes(wheel.read_bytes()[:-30])
    assert "corrupt" in refusal(wheel)


def test_damage_inside_a_member_that_is_not_native(tmp_path):
    wheel = write_wheel(tmp_path, {"a.py": str(list(range(5000)))}, tag=PURE)
    data = bytearray(wheel.read_bytes())
    data[3000] ^= 1
    wheel.write_bytes(data)
    assert "corrupt" in refusal(wheel)


def test_other_files(tmp_path):
    assert "not a wheel's name" in refusal(tmp_path / "planted-1.0.tar.gz")
    assert "only Linux wheels" in refusal(write_wheel(tmp_path, {}, tag="py3-none-win_amd64"))
    zipfile.ZipFile(empty := tmp_path / "empty-1-py3-none-any.whl", "w").close()
    assert "no .dist-info/WHEEL" in refusal(empty)


@needs_gcc
@pytest.mark.parametrize("length", [4, 64, 5000])
def test_a_library_cut_short(tmp_path, length):
    assert "corrupt ELF" in refusal(native_wheel(tmp_path, extension()[:length]))


@needs_gcc
def test_section_link_past_the_end_of_the_file_is_corruption(tmp_path):
    library = bytearray(extension())
    elf = ELFFile(io.BytesIO(library))
    header_offset = elf["e_shoff"] + elf.get_section_index(".dynamic") * elf["e_shentsize"]
    library[header_offset + 43] = 1  # The high byte of sh_link.
    assert "corrupt ELF" in refusal(native_wheel(tmp_path, bytes(library)))


@needs_gcc
@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(-2000, 700), st.integers(0, 255)), min_size=1, max_size=6), st.booleans())
def test_any_damage_to_headers_gets_a_verdict(tmp_path, damage, to_archive):
    def damaged(data):
        data = bytearray(data)
        for position, value in damage:
            data[position] = value
        return bytes(data)

    wheel = native_wheel(tmp_path, extension("-mavx2") if to_archive else damaged(extension("-mavx2")))
    if to_archive:
        wheel.write_bytes(damaged(wheel.read_bytes()))
    report = audit(wheel)
    assert bool(report.problems) == (report.verdict != Verdict.PASS)
