"""The bodies of AMD's instructions that only clang compiles, and that the emulator replaces.

Each probe calls one with its operands in known registers, and states the assembly that must result:
a is v16 on, b is v32 on, x is v8, y is v9, and a result goes to v48 on.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from test_gpu_builds import AMD_FAMILIES, HIP_COMPILER

# Statements, and patterns for instructions. * is any part of one, and < means "and later".
Probe = tuple[str, list[str]]

HALVES = {"Fp16": "f16", "Bf16": "bf16"}
PRELUDE = """
#include "kiln/arch/cdna/gfx9.hpp"
#include "kiln/arch/cdna/gfx950.hpp"
#include "kiln/arch/rdna/gfx12.hpp"
#include "kiln/arch/rdna/gfx1250.hpp"
using namespace kiln;
using namespace kiln::arch;
using namespace kiln::arch::amdgcn;
using enum DataType;
using Registers = Native<std::uint32_t, 16>;

// As many of the first registers as the parameter's type needs.
struct Operand {
  Registers registers;
  template <class T>
  KILN_DEVICE operator T() const {
    T value;
    __builtin_memcpy(&value, &registers, sizeof(T));
    return value;
  }
};

template <DataType kType>
KILN_DEVICE auto scaled(Operand operand, std::uint32_t scales) {
  ScaledOperand<kType, ARCH::kWaveSize> made{.scales = scales};
  __builtin_memcpy(made.runs, &operand.registers, sizeof(made.runs));
  return made;
}

template <class T>
KILN_DEVICE void keep(const T& value) {
  Native<std::uint32_t, sizeof(T) / 4> words;
  __builtin_memcpy(&words, &value, sizeof(T));
  if constexpr (sizeof(T) == 4) asm volatile("" ::"{v48}"(words[0]));
  if constexpr (sizeof(T) == 8) asm volatile("" ::"{v[48:49]}"(words));
  if constexpr (sizeof(T) == 16) asm volatile("" ::"{v[48:51]}"(words));
  if constexpr (sizeof(T) == 64) asm volatile("" ::"{v[48:63]}"(words));
}

template <class Arch, class T>
concept Widens = requires { Arch::template widen<T>(0); };

#define PROBE(name, ...)                                                                    \\
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(256, 256))) void name(      \\
      float* p) {                                                                           \\
    Operand a, b, c;                                                                        \\
    std::uint32_t x, y;                                                                     \\
    asm volatile("" : "={v[16:31]}"(a.registers), "={v[32:47]}"(b.registers),               \\
                      "={v[48:63]}"(c.registers), "={v8}"(x), "={v9}"(y));                  \\
    Array<float, 16> d = c;                                                                 \\
    __VA_ARGS__;                                                                            \\
  }
"""


def registers(first: int, count: int) -> str:
    return f"v{first}" if count == 1 else f"v[{first}:{first + count - 1}]"


def product(call: str, opcode: str, words: int, rest: str = "") -> Probe:
    operands = f"{registers(16, words)}, {registers(32, words)}"
    return f"{call}(d.data, a, b); keep(d)", [f"v_{opcode} *], {operands}, *]{rest}"]


def products(chip: str) -> Iterator[Probe]:
    if chip in ("gfx908", "gfx90a"):
        yield product("mfma_32x32x4_bf16", "mfma_f32_32x32x4bf16", 1)
        yield product("mfma_16x16x8_bf16", "mfma_f32_16x16x8bf16", 1)
    for half, word in HALVES.items():
        if AMD_FAMILIES[chip] == "gfx9" and (chip, half) != ("gfx908", "Bf16"):
            older = "bf16_1k" if half == "Bf16" else word
            suffix = f"_{word}" if chip == "gfx942" else older
            for shape in ("32x32x8", "16x16x16"):
                yield product(f"mfma_{shape}<k{half}>", f"mfma_f32_{shape}{suffix}", 2)
        elif chip == "gfx950":
            for shape in ("32x32x16", "16x16x32"):
                yield product(f"mfma_{shape}<k{half}>", f"mfma_f32_{shape}_{word}", 4)
        elif AMD_FAMILIES[chip] == "gfx12":
            yield product(f"wmma_16x16x16<k{half}>", f"wmma_f32_16x16x16_{word}", 4)
        elif chip == "gfx1250":
            yield product(f"wmma_16x16x32<k{half}>", f"wmma_f32_16x16x32_{word}", 8)
    for byte, word, formats in (("E4m3", "fp8_fp8", ""), ("E5m2", "bf8_bf8", " cbsz:1 blgp:1")):
        if chip == "gfx942":
            yield product(f"mfma_16x16x32_b8<k{byte}Fnuz>", f"mfma_f32_16x16x32_{word}", 2)
        elif chip == "gfx950":
            yield product(f"mfma_16x16x128<k{byte}>", "mfma_f32_16x16x128_f8f6f4", 8, formats)
        elif AMD_FAMILIES[chip] == "gfx12":
            yield product(f"wmma_16x16x16_b8<k{byte}>", f"wmma_f32_16x16x16_{word}", 2)
        elif chip == "gfx1250":
            yield product(f"wmma_16x16x128<k{byte}>", f"wmma_f32_16x16x128_{word}", 16)


def scaled_products(chip: str) -> Iterator[Probe]:
    """Each operand has its own format and scales, of which no selector picks another part."""
    operands = "d.data, scaled<kE2m1>(a, x), scaled<kE2m3>(b, y)"
    if chip == "gfx950":
        rest = "v[16:19], v[32:37], *], v8, v9 op_sel_hi:[0,0,0] cbsz:4 blgp:2"
        yield f"mfma_scale_16x16x128({operands}); keep(d)", [f"v_mfma_scale_f32_* {rest}"]
    elif chip == "gfx1250":
        formats = "matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP6"
        rest = f"v[16:23], v[32:43], *], v8, v9 {formats}"
        yield f"wmma_scale_16x16x128({operands}); keep(d)", [f"v_wmma_scale_f32_* {rest}"]


def byte_conversions(chip: str) -> Iterator[Probe]:
    """The same opcodes mean FNUZ on gfx942, so no chip may offer them for the other kind."""
    own = {"gfx908": None, "gfx90a": None, "gfx942": "Fnuz"}.get(chip, "")
    high = "e64 v[50:51], v8 op_sel:[1,0]" if "gfx12" in chip else "sdwa v[50:51], v8 *:WORD_1"
    for byte, word in (("E4m3", "fp8"), ("E5m2", "bf8")):
        opcode = f"v_cvt_pk_f32_{word}"
        for kind in ("", "Fnuz"):
            if kind == own:
                expected = [f"{opcode}_e32 v[48:49], v8", f"{opcode}_{high}"]
                yield f"keep(ARCH::widen<{byte}{kind}>(x))", expected
            else:
                yield f"static_assert(!Widens<ARCH, {byte}{kind}>)", []


def pairs_on_gfx950(half: str, bits: int) -> list[str]:
    if bits == 6:
        return [f"v_cvt_scalef32_pk32_{half}_fp6 v[48:63], v[16:21], v32"]
    parts = ["", " op_sel:[1,0,0]", " op_sel:[0,1,0]", " op_sel:[1,1,0]"][: 16 // bits]
    return [
        f"v_cvt_scalef32_pk_{half}_fp{bits} v{48 + word * len(parts) + i}, v{16 + word}, v32{part}"
        for word in range(bits)
        for i, part in enumerate(parts)
    ]


def pairs_on_gfx1250(half: str, bits: int) -> list[str]:
    ones = "0x7f7f7f7f"
    if bits == 6:  # An operand cannot start at v19, so the second one is moved.
        opcode = f"v_cvt_scale_pk16_{half}_fp6"
        moves = [f"*mov_b32* v{word}*" for word in (19, 20, 21)]
        return [f"{opcode} v[48:55], v[16:18], {ones}", f"{opcode} v[56:63], *, {ones}", *moves]
    opcode, words = f"v_cvt_scale_pk8_{half}_fp{bits}", bits // 4
    return [
        f"{opcode} {registers(48 + 4 * i, 4)}, {registers(16 + words * i, words)}, {ones}"
        for i in range(4)
    ]


def mx_conversions(chip: str) -> Iterator[Probe]:
    for half, word in HALVES.items():
        for element, bits in (("E4m3", 8), ("E2m3", 6), ("E2m1", 4)):
            types = f"{half}, k{element}, {bits}"
            if chip == "gfx950":
                yield f"keep(cvt_scalef32<{types}>(a, b))", pairs_on_gfx950(word, bits)
            elif chip == "gfx1250":
                yield f"keep(cvt_scale_by_one<{types}>(a))", pairs_on_gfx1250(word, bits)


def arithmetic(chip: str) -> Iterator[Probe]:
    yield "keep(v_perm_b32(x, y, a))", ["v_perm_b32 v48, v8, v9, v16"]
    yield "keep(v_pk_mul<Fp16>(x, y))", ["v_pk_mul_f16 v48, v8, v9"]
    yield "keep(ARCH::log2(a))", ["v_log_f32* v48, v16"]
    yield "keep(ARCH::reciprocal(a))", ["v_rcp_f32* v48, v16"]
    yield "keep(ARCH::shuffle_xor(x, y))", ["v_lshlrev_b32* 2, * < ds_bpermute_b32 v48, *, v8"]
    yield "ARCH::write_lane(x, 5, 7); keep(x)", ["v_writelane_b32 *, 7, 5"]
    if chip in ("gfx950", "gfx1250"):
        for half, word in HALVES.items():
            yield f"keep(ARCH::pack<{half}>(a, b))", [f"v_cvt_pk_{word}_f32 v48, v16, v32"]
    if chip == "gfx1250":
        yield "keep(v_pk_mul<Bf16>(x, y))", ["v_pk_mul_bf16 v48, v8, v9"]


def global_accesses(chip: str) -> Iterator[Probe]:
    """A sum on gfx12 must name the device's scope, or other compute units would not see it."""
    is_gfx12 = "gfx12" in chip
    two, four = ("b64", "b128") if is_gfx12 else ("dwordx2", "dwordx4")
    scope = " scope:SCOPE_DEV" if is_gfx12 else ""
    place = f"v8, s[*], {'null' if is_gfx12 else 0} offen"
    for statement, instruction in {
        "keep(buffer_load_b128(p, 777, x))": f"buffer_load_{four} v[48:51], {place}",
        "keep(buffer_load_b64(p, 777, x))": f"buffer_load_{two} v[48:49], {place}",
        "buffer_store_b128(p, 777, x, a)": f"buffer_store_{four} v[16:19], {place}",
        "buffer_atomic_add_f32(p, 777, x, a)": f"buffer_atomic_add_f32 v16, {place}{scope}",
    }.items():
        # gfx1250 keeps the size's lowest seven bits above the address.
        size = ["s_or_b64 *, 0x1200000000000000", "s_mov* s2, 6"]
        yield statement, [instruction, *(size if chip == "gfx1250" else ["s_mov* s2, 0x309"])]
    addition = "cmpswap *" if chip == "gfx908" else f"add_f32 *, off{scope}"
    yield "ARCH::atomic_add(Operand(b), a)", [f"*_atomic_{addition}"]


def copies(chip: str) -> Iterator[Probe]:
    if chip == "gfx950":
        destination = "s_mov* m0, 0x450"
        for statement, instruction in {
            "buffer_load_b128_to_lds(0x450, p, 777, x)": "buffer_load_dwordx4 v8, *, 0 offen lds",
            "global_load_b128_to_lds(0x450, a)": "global_load_lds_dwordx4 v[16:17], off",
        }.items():
            yield statement, [f"{destination} < {instruction}"]
        yield "keep(ds_read_b64_tr_b16(x))", ["ds_read_b64_tr_b16 v[48:49], v8"]
        yield "s_waitcnt_vmcnt<37>()", ["s_waitcnt vmcnt(37)"]
    elif chip == "gfx1250":
        load = "global_load_async_to_lds_b128"
        yield f"{load}(x, a)", [f"{load} v8, v[16:17], off"]
        yield "tensor_load_to_lds({1}, {2})", ["tensor_load_to_lds s[*], s[*]"]
        yield "keep(ds_load_tr16_b128(x))", ["ds_load_tr16_b128 v[48:51], v8"]
        for counter in ("asynccnt", "tensorcnt"):
            yield f"s_wait_{counter}<3>()", [f"s_wait_{counter} 0x3"]


def barriers(chip: str) -> Iterator[Probe]:
    """A barrier alone does not wait for the wave's accesses to LDS."""
    order = "ds_write_b128 * < s_waitcnt *lgkmcnt(0) < s_barrier < ds_read_b128 *"
    if "gfx12" in chip:
        order = "ds_store* < s_wait_dscnt 0x0 < s_barrier_signal* < s_barrier_wait* < ds_load*"
    for barrier in ("sync_block", "swap_roles") if chip == "gfx950" else ("sync_block",):
        yield f"ARCH::store_shared(x, a); ARCH::{barrier}(); keep(ARCH::load_shared<4>(y))", [order]


KINDS = (
    products,
    scaled_products,
    byte_conversions,
    mx_conversions,
    arithmetic,
    global_accesses,
    copies,
    barriers,
)


def holds(assembly: str, pattern: str) -> bool:
    """The instructions of `assembly` each end with a semicolon."""
    parts = (re.escape(part).replace(r"\*", "[^;]*") for part in pattern.split(" < "))
    return re.search(".*".join(f"(?<=; ){part};" for part in parts), assembly) is not None


@pytest.mark.parametrize("chip", AMD_FAMILIES)
def test_each_call_gives_its_instructions(
    root: Path, run: Callable[..., str], tmp_path: Path, chip: str
) -> None:
    probes = [probe for kind in KINDS for probe in kind(chip)]
    source, output = tmp_path / "probes.hip", tmp_path / "probes.s"
    lines = (f"PROBE(probe{i}, {statements})\n" for i, (statements, _) in enumerate(probes))
    source.write_text(PRELUDE + "".join(lines))
    run(
        *(*HIP_COMPILER, "-std=c++20", "-O3", "-fno-slp-vectorize", "-I", root / "include"),
        *(f"--offload-arch={chip}", f"-DARCH={AMD_FAMILIES[chip].capitalize()}", "-nogpuinc"),
        *("--cuda-device-only", "-S", source, "-o", output),
    )
    bodies = re.findall(r"(?ms)^probe\d+:(.*?)^\.Lfunc_end", output.read_text())
    wrong = []
    for (statements, patterns), body in zip(probes, bodies, strict=True):
        assembly = "; ".join(["", *re.findall(r"(?m)^\t([a-z].*?) *(?:;.*)?$", body), ""])
        wrong += [
            f"{statements} lacks '{pattern}' in{assembly}"
            for pattern in patterns
            if not holds(assembly, pattern)
        ]
    assert not wrong, "\n".join(wrong)
