"""The audit's default mode, which executes nothing."""

import json

import pytest

from tests.wheels import ARM, PURE, as_aarch64, compiled, extension, native_wheel, needs_gcc, write_wheel
from tinflow_audit import Verdict, audit
from tinflow_audit.cli import main

pytestmark = needs_gcc


def assembled(instructions):
    return compiled(f'void planted(void) {{ __asm__("{instructions}"); }}')


def test_avx2_fails_and_its_function_is_named(tmp_path):
    report = audit(native_wheel(tmp_path, extension("-mavx2")))
    assert report.verdict == Verdict.VIOLATION
    (file,) = report.files
    assert file.level == "x86-64-v3"
    assert [(use.function, use.extensions) for use in file.uses] == [("sum", ("AVX", "AVX2"))]


@pytest.mark.parametrize("built", [1, 2, 3, 4])
@pytest.mark.parametrize("baseline", [1, 2, 3, 4])
def test_code_passes_from_its_own_level_up(tmp_path, built, baseline):
    code = [
        "addps %xmm0, %xmm1",
        "pmulld %xmm0, %xmm1",
        "vfmadd231ps %ymm0, %ymm1, %ymm2",
        "vaddps %zmm0, %zmm1, %zmm2",
    ]
    report = audit(native_wheel(tmp_path, assembled(code[built - 1])), f"x86-64-v{baseline}")
    assert report.files[0].level == f"x86-64-v{built}"
    assert report.verdict == (Verdict.PASS if built <= baseline else Verdict.VIOLATION)


@pytest.mark.parametrize("code", ["tzcnt %eax, %ecx", "endbr64", "prefetchw (%rax)", "pause", "cpuid; xgetbv"])
def test_instructions_that_old_cpus_tolerate_pass(tmp_path, code):
    assert audit(native_wheel(tmp_path, assembled(code)), "x86-64-v1").verdict == Verdict.PASS


@pytest.mark.parametrize(
    ("code", "needs", "baseline"),
    [
        ("aesenc %xmm0, %xmm1", "AES", "x86-64-v4"),
        ("lzcnt %eax, %ecx", "LZCNT", "x86-64-v2"),
        ("lahf", "LAHF", "x86-64-v1"),
    ],
)
def test_extensions_beyond_vectors_fail(tmp_path, code, needs, baseline):
    report = audit(native_wheel(tmp_path, assembled(code)), baseline)
    assert report.verdict == Verdict.VIOLATION
    assert report.files[0].uses[0].extensions == (needs,)


def test_stripped_code_is_found_and_located(tmp_path):
    uses = audit(native_wheel(tmp_path, extension("-mavx2", "-s", "-fvisibility=hidden"))).files[0].uses
    assert any(use.function.startswith("<unnamed at 0x") for use in uses)


def test_a_file_without_section_headers_is_still_decoded(tmp_path):
    elf = extension("-mavx2")
    headless = elf[:40] + bytes(8) + elf[48:60] + bytes(4) + elf[64:]
    assert audit(native_wheel(tmp_path, headless)).verdict == Verdict.VIOLATION


def test_data_before_a_function_does_not_hide_its_code(tmp_path):
    # 48 B8 starts an instruction of ten bytes, which would swallow the next function.
    source = (
        r'__asm__(".text; .byte 0x48, 0xb8; .type f, @function; f: vzeroupper; ret; .size f, 4; .fill 16, 1, 0x90");'
    )
    assert [use.function for use in audit(native_wheel(tmp_path, compiled(source))).files[0].uses] == ["f"]


def test_code_after_a_function_is_not_excused_with_it(tmp_path):
    source = r'__asm__(".text; .type f, @function; f: ret; .size f, 1; .rept 8; vzeroupper; .endr");'
    assert audit(native_wheel(tmp_path, compiled(source)), dispatched=["*:f"]).verdict == Verdict.VIOLATION


def test_a_table_among_the_code_is_not_decoded(tmp_path):
    source = r'__asm__(".text; .type table, @object; table: vzeroupper; .size table, 3");'
    assert audit(native_wheel(tmp_path, compiled(source))).verdict == Verdict.PASS


@pytest.mark.parametrize(
    ("pattern", "verdict"),
    [
        ("_native*:sum.avx2*", Verdict.PASS),
        ("planted/*", Verdict.PASS),
        ("_native*:other", Verdict.VIOLATION),
        ("other.so:sum.avx2*", Verdict.VIOLATION),
    ],
)
def test_only_declared_code_is_excused(tmp_path, pattern, verdict):
    wheel = native_wheel(tmp_path, extension(attribute='__attribute__((target_clones("avx2", "default")))'))
    assert audit(wheel, dispatched=[pattern]).verdict == verdict


@pytest.mark.parametrize(
    ("convert", "tag", "kind"),
    [(bytes, ARM, "x86_64"), (as_aarch64, "py3-none-linux_x86_64", "aarch64"), (bytes, PURE, "x86_64")],
)
def test_code_must_match_the_tag(tmp_path, convert, tag, kind):
    report = audit(native_wheel(tmp_path, convert(extension()), tag=tag))
    assert report.verdict == Verdict.VIOLATION
    assert f"is {kind} code, but the wheel's platform tag is" in report.problems[0]


def test_another_systems_library_is_a_violation(tmp_path):
    assert "macOS code" in audit(native_wheel(tmp_path, b"\xcf\xfa\xed\xfe" + bytes(60))).problems[0]


@pytest.mark.parametrize(
    ("platforms", "passes"),
    [
        ("manylinux_2_25_x86_64", True),
        ("manylinux_2_24_x86_64", False),
        ("manylinux2014_x86_64.manylinux_2_28_x86_64", False),
        ("linux_x86_64", True),
    ],
)
def test_the_glibc_promise(tmp_path, platforms, passes):
    since_2_25 = compiled("#include <sys/random.h>\nlong f(void *p) { return getrandom(p, 1, 0); }")
    report = audit(native_wheel(tmp_path, since_2_25, tag=f"py3-none-{platforms}"))
    assert report.verdict == (Verdict.PASS if passes else Verdict.VIOLATION)
    assert passes or "needs GLIBC_2.25" in report.problems[0]


def test_nothing_is_executed(tmp_path):
    mark = tmp_path / "ran"
    assert audit(native_wheel(tmp_path, extension(), init=f"open({str(mark)!r}, 'w')")).verdict == Verdict.PASS
    assert not mark.exists()


def test_exit_status_table_and_json(tmp_path, capsys):
    good = str(write_wheel(tmp_path, {"pure.py": ""}, name="pure", tag=PURE))
    bad, absent = str(native_wheel(tmp_path, extension("-mavx2"))), str(tmp_path / "absent-1-py3-none-any.whl")
    assert [main(wheels) for wheels in ([good], [good, bad], [good, absent], [absent, bad])] == [0, 1, 2, 1]
    assert "sum: AVX AVX2" in capsys.readouterr().out
    main([good, "--json", bad, absent])
    reports = json.loads(capsys.readouterr().out)
    assert [report["verdict"] for report in reports] == ["pass", "violation", "cannot_judge"]
    assert reports[1]["files"][0]["uses"] == [{"function": "sum", "extensions": ["AVX", "AVX2"], "dispatched": False}]


def test_names_cannot_send_escape_codes(tmp_path, capsys):
    main([str(write_wheel(tmp_path, {"\x1b[2J.so": extension()}))])
    assert "\\x1b[2J.so" in capsys.readouterr().out
