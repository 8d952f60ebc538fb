"""ck_tile/core/config.hpp under the host compiler and clang's HIP. test/variants runs the rest."""

import re
from pathlib import Path

import pytest

ROCM = Path("/opt/rocm")
HIP = (
    [ROCM / "llvm/bin/clang++"]
    if ROCM.exists()
    else ["clang++-22", "-nogpulib", "--rocm-path=/usr", "-D__AMDGCN_WAVEFRONT_SIZE=64"]
)
NO_HEADERS = "-DCK_TILE_DONT_USE_HIP_RUNTIME_HEADERS"
GLOBAL = 'extern "C" __attribute__((global))'

# Each macro's default on the host, another value that it may have, and one that it may not.
SETTINGS = {
    "CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT": (0, "CK_TILE_FLOAT_TO_BFLOAT16_TRUNCATE", 4),
    "CK_TILE_FLOAT_TO_FP8_DEFAULT": (0, "CK_TILE_FLOAT_TO_FP8_STOCHASTIC", 2),
    "CK_TILE_FMHA_FWD_FAST_EXP2": (0, 1, 2),
    "CK_TILE_USE_LAUNCH_BOUNDS": (1, 0, 2),
    "CK_TILE_MAX_THREAD_PER_BLOCK": (256, 512, 2048),
    "CK_TILE_MIN_BLOCK_PER_CU": (2, 1, 0),
    "CK_TILE_TIME_KERNEL": (1, 0, 2),
    "CK_TILE_USE_AMD_BUFFER_LOAD": (1, 0, 2),
    "CK_TILE_USE_AMD_BUFFER_STORE": (1, 0, 2),
    "CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT": (0, 1, 2),
    "CK_TILE_DEBUG_LOG": (0, 1, 2),
    "CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT": (
        0,
        "CK_TILE_ATTENTION_LOGITS_SOFT_CAP_SOFTSIGN",
        2,
    ),
    "CK_TILE_ATTENTION_USE_SOFTSIGN_ASM": (0, 1, 2),
}
NAMED_VALUES = {
    "CK_TILE_FLOAT_TO_BFLOAT16_STANDARD": 0,
    "CK_TILE_FLOAT_TO_BFLOAT16_TRUNCATE_WITH_NAN": 1,
    "CK_TILE_FLOAT_TO_BFLOAT16_TRUNCATE": 2,
    "CK_TILE_FLOAT_TO_BFLOAT16_STANDARD_ASM": 3,
    "CK_TILE_FLOAT_TO_FP8_STANDARD": 0,
    "CK_TILE_FLOAT_TO_FP8_STOCHASTIC": 1,
    "CK_TILE_ATTENTION_LOGITS_SOFT_CAP_TANH": 0,
    "CK_TILE_ATTENTION_LOGITS_SOFT_CAP_SOFTSIGN": 1,
}
FAMILIES = ("__gfx9__", "__gfx94__", "__gfx103__", "__gfx11__", "__gfx12__")


@pytest.fixture
def build(root, run, tmp_path):
    """Compiles a text for a chip, or else for the host, and gives the assembly or the errors."""

    def compile_text(text, *flags, chip=None, succeeds=True):
        source = tmp_path / "source.cpp"
        source.write_text(f'#include "ck_tile/core/config.hpp"\n{text}\n')
        device = [*HIP, "-x", "hip", "--cuda-device-only", f"--offload-arch={chip}"]
        options = ["-std=c++20", "-O2", "-S", "-o-", "-I", root / "include", *flags]
        strict = ["-Wall", "-Werror", "-Wno-unused-command-line-argument"]
        return run(*(device if chip else ["c++"]), *options, *strict, source, succeeds=succeeds)

    return compile_text


def asserting(values):
    return "\n".join(f"static_assert({name} == {value});" for name, value in values.items())


def test_the_defaults_and_the_named_values(build):
    build(asserting({name: values[0] for name, values in SETTINGS.items()} | NAMED_VALUES))


@pytest.mark.parametrize("chip", [None, "gfx942"])
def test_every_setting_may_be_predefined(build, chip):
    others = {name: values[1] for name, values in SETTINGS.items()}
    others["CK_TILE_BUFFER_RESOURCE_3RD_DWORD"] = "0x27000"
    flags = [f"-D{name}={value}" for name, value in others.items()]
    build(asserting(others), *flags, NO_HEADERS, chip=chip)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_value_out_of_range_is_refused_by_name(build, name):
    assert f"{name} must be" in build("", f"-D{name}={SETTINGS[name][2]}", succeeds=False)


@pytest.mark.parametrize(
    ("chip", "families", "third_dword"),
    [
        (None, [], 0xFFFFFFFF),
        ("gfx908", ["__gfx9__"], 0x00020000),
        ("gfx90a", ["__gfx9__"], 0x00020000),
        ("gfx942", ["__gfx9__", "__gfx94__"], 0x00020000),
        ("gfx950", ["__gfx9__", "__gfx94__"], 0x00020000),
        ("gfx1030", ["__gfx103__"], 0x31014000),
        ("gfx1100", ["__gfx11__"], 0x31004000),
        ("gfx1201", ["__gfx12__"], 0x31004000),
        ("gfx1250", ["__gfx12__"], 0),
    ],
)
def test_what_follows_from_the_chip(build, chip, families, third_dword):
    guards = [
        f"#if defined({name}) != {name in families:d}\n#error {name}\n#endif" for name in FAMILIES
    ]
    values = {
        "CK_TILE_BUFFER_RESOURCE_3RD_DWORD": third_dword,
        "CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT": int("__gfx9__" in families),
    }
    build("\n".join([*guards, asserting(values)]), NO_HEADERS, chip=chip)


QUALIFIED = """
CK_TILE_HOST int on_host() { return 1; }
CK_TILE_DEVICE int on_device() { return 2; }
CK_TILE_HOST_DEVICE int on_both() { return 3; }
CK_TILE_DEVICE_EXTERN int exported_device() { return on_device() + on_both(); }
CK_TILE_HOST_DEVICE_EXTERN int exported_both() { return on_both(); }
"""


def test_qualifiers_on_the_host_are_inline_or_nothing(build):
    assembly = build(QUALIFIED)
    assert re.findall(r"\.globl _Z\d+(\w+)v", assembly) == ["exported_device", "exported_both"]
    assert "on_host" in build(QUALIFIED, "-DCK_TILE_HOST=")


def test_qualifiers_in_hip_name_the_execution_space(build):
    kernel = QUALIFIED + GLOBAL + " void kernel(int* out) { *out = %s; }"
    build(kernel % "exported_device() + exported_both()", NO_HEADERS, chip="gfx942")
    errors = build(kernel % "on_host()", NO_HEADERS, chip="gfx942", succeeds=False)
    assert "__host__ function from __global__" in errors


def test_hips_runtime_header_comes_unless_it_is_declined(build):
    build("hipStream_t stream;", chip="gfx942")
    assert "hipStream_t" in build("hipStream_t stream;", NO_HEADERS, chip="gfx942", succeeds=False)


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ([], 256),
        (["-DCK_TILE_MAX_THREAD_PER_BLOCK=128"], 128),
        (["-DCK_TILE_USE_LAUNCH_BOUNDS=0"], 1024),
    ],
)
def test_the_default_bound_on_threads(build, flags, threads):
    kernel = GLOBAL + " void CK_TILE_LAUNCH_BOUNDS kernel() {}"
    assembly = build(kernel, NO_HEADERS, *flags, chip="gfx942")
    assert f".max_flat_workgroup_size: {threads} " in assembly


def test_the_default_bound_on_blocks(build):
    kernel = GLOBAL + " void CK_TILE_LAUNCH_BOUNDS kernel() {}"
    code = build(kernel, NO_HEADERS, "-emit-llvm", "-DCK_TILE_MIN_BLOCK_PER_CU=3", chip="gfx942")
    assert '"amdgpu-waves-per-eu"="3"' in code


@pytest.mark.parametrize(("bounds", "waves"), [(1, 2), (0, 1)])
def test_without_launch_bounds_kilns_kernels_ask_for_one_block(build, bounds, waves):
    kernel = """
        #include "kiln/arch/entry.hpp"
        struct Kernel {
          struct Arch { static constexpr int kWaveSize = 64, kCompiling = 1; };
          using Params = int;
          static constexpr int kThreads = 256, kBlocksPerCu = 2, kSharedBytes = 16;
          CK_TILE_DEVICE static void run(int) {}
        };
        template __attribute__((global)) void kiln::arch::entry<Kernel>(int);"""
    flags = [NO_HEADERS, "-emit-llvm", f"-DCK_TILE_USE_LAUNCH_BOUNDS={bounds}"]
    assert f'"amdgpu-waves-per-eu"="{waves}"' in build(kernel, *flags, chip="gfx942")


@pytest.mark.parametrize(("chip", "pinned"), [("gfx90a", 1), ("gfx942", 1), ("gfx942", 0)])
def test_softsign_takes_five_instructions_and_a_guard(build, chip, pinned):
    function = """
        #include "ck_tile/ops/fmha/block/variants.hpp"
        __attribute__((device, used)) float softsign(float x, float cap, float rate) {
          const kiln::VariantParams params{.logits_soft_cap = cap, .logits_soft_cap_rcp = rate};
          return ck_tile::LogitsSoftCap<true>{}.LogitsTransform(params, x, 0, 0, 0);
        }"""
    flags = [
        "-DCK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT=1",
        f"-DCK_TILE_ATTENTION_USE_SOFTSIGN_ASM={pinned}",
    ]
    assembly = build(function, NO_HEADERS, *flags, chip=chip)
    arithmetic = re.findall(r"v_([a-z]+)_f32", assembly)
    assert sorted(arithmetic) == ["add", "mul", "mul", "mul", "rcp"]
    assert ("ASMSTART" in assembly) == bool(pinned)
