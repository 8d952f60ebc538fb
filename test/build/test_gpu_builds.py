"""The HIP and CUDA builds compile and link. No test here needs a GPU."""

import re
import shutil
import sys
from pathlib import Path

import pytest

ONE_KERNEL = "fmha_fwd_d64_bf16_batch_*_nlogits_nbias_mask_nlse_ndropout_*"
AMD_FAMILIES = {
    **dict.fromkeys(("gfx908", "gfx90a", "gfx942"), "gfx9"),
    **dict.fromkeys(("gfx1200", "gfx1201"), "gfx12"),
    "gfx950": "gfx950",
    "gfx1250": "gfx1250",
}
ROCM = Path("/opt/rocm")
HIP_COMPILER = (
    [ROCM / "llvm/bin/clang++"]
    if ROCM.exists()
    else ["clang++-22", "-nogpulib", "--rocm-path=/usr", "-D__AMDGCN_WAVEFRONT_SIZE=64"]
)
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="the CUDA toolkit is missing")


@pytest.fixture(scope="module")
def hip(build_folder, root):
    """Every API's specialised tiles. test_audit.py compiles some general ones, which take longer.

    The folder is kept, so that a second run compiles only what changed.
    """
    folder = build_folder(root / "build/test-hip", GPU_TARGETS="gfx942;gfx950")
    assert "hip back end" in folder.configure(
        FMHA_FWD_ENABLE_APIS="all", FMHA_FWD_RECEIPT="test", KILN_GENERAL_INSTANCES="OFF"
    )
    folder.build("tile_example_fmha_fwd", "kiln")
    return folder


def test_each_hip_kernel_passes_the_audit(hip, root, run):
    report = run(sys.executable, root / "script/audit_hip.py", hip.path / "lib/libkiln.so")
    assert {word for word in report.split() if word.startswith("fmha_")} == set(hip.kernels())
    (listing,) = hip.path.rglob("tile_flatmm_instances/blobs/blobs.txt")
    products = set(re.findall(r"(flatmm_\w+_b\d+x\w+)\.cpp", listing.read_text()))
    assert products
    assert products <= set(report.split())


def test_one_program_holds_every_amd_chip(build_folder, root, run):
    folder = build_folder(root / "build/test-hip-chips", GPU_TARGETS=";".join(AMD_FAMILIES))
    folder.configure(FMHA_FWD_FILTER=ONE_KERNEL, FMHA_FWD_OPTDIM=64, KILN_GENERAL_INSTANCES="OFF")
    folder.build("tile_example_fmha_fwd")
    program = folder.path / "bin/tile_example_fmha_fwd"
    report = run(sys.executable, root / "script/audit_hip.py", program)
    assert set(re.findall(r" (gfx\w+) .*? (fmha_\w+)", report)) == {
        (chip, blob)
        for chip, family in AMD_FAMILIES.items()
        for blob in folder.blobs()
        if blob.endswith(f"_{family}")
    }
    assert all(f" {chip} " in report for chip in AMD_FAMILIES)


@pytest.mark.parametrize(
    ("macros", "present", "absent"),
    [
        (["CK_TILE_USE_AMD_BUFFER_LOAD=0"], ["global_load_lds", "buffer_store"], ["buffer_load"]),
        (
            ["CK_TILE_USE_AMD_BUFFER_STORE=0", "CK_TILE_BUFFER_RESOURCE_3RD_DWORD=0x27000"],
            ["buffer_load", "global_store_dwordx4", "0x27000"],
            ["buffer_store"],
        ),
    ],
)
def test_macros_choose_the_buffer_instructions(root, run, tmp_path, macros, present, absent):
    flags = ["--targets=gfx950", "--optdim=64", "--general_instances=off", "-f", ONE_KERNEL]
    run(sys.executable, root / "generate.py", "-o", tmp_path, *flags)
    assembly = run(
        *(*HIP_COMPILER, "-std=c++20", "-O3", "--offload-arch=gfx950", "-x", "hip"),
        *("-I", root / "include", *(f"-D{macro}" for macro in macros)),
        *("--cuda-device-only", "-S", "-o", "-", *tmp_path.glob("fmha_fwd_d*_qr_async_*.cpp")),
    )
    assert [word for word in present + absent if word in assembly] == present


def test_the_hip_example_says_that_there_is_no_card(hip, run):
    example = hip.path / "bin/tile_example_fmha_fwd"
    assert "no AMD GPU" in run(example, "-s=64", succeeds=False, env={"HIP_VISIBLE_DEVICES": "-1"})


def test_a_client_needs_only_the_generator_and_two_include_paths(root, run, tmp_path):
    example = root / "example/ck_tile/01_fmha"
    run(sys.executable, example / "generate.py", "-o", tmp_path, "--optdim", "64", "-f", ONE_KERNEL)
    # Like flash-attention, it compiles every family's files for its one chip.
    run(
        *(*HIP_COMPILER, "-std=c++20", "-O1", "--offload-arch=gfx942", "-x", "hip"),
        *("-I", root / "include", "-I", example),
        *(*tmp_path.glob("fmha_*wd*.cpp"), root / "test/build/consumer/client.cpp"),
        *(f"-L{ROCM}/lib", f"-Wl,-rpath,{ROCM}/lib", "-lamdhip64", "-o", tmp_path / "client"),
    )
    kernels = sorted(path.stem for path in tmp_path.glob("fmha_fwd_d*.cpp"))
    assert run(tmp_path / "client") == f"{' '.join(kernels)} fmha_fwd() gave -1"


def test_hip_under_another_compiler_names_the_fix(build_folder, tmp_path):
    folder = build_folder(tmp_path, GPU_TARGETS="gfx942", CMAKE_CXX_COMPILER="g++")
    assert "-DCMAKE_CXX_COMPILER=clang++-22" in folder.configure(succeeds=False)


@needs_nvcc
def test_a_cuda_build_inside_another_project(build_folder, root, run):
    folder = build_folder(root / "build/test-cuda", root / "test/build/consumer")
    # A kernel of each API and pipeline. test_variant_example.py gives nvcc a general one.
    folder.configure(
        GPU_TARGETS="sm_80;sm_90a",
        CMAKE_BUILD_TYPE="Release",
        KILN_GENERAL_INSTANCES="OFF",
        FMHA_FWD_ENABLE_APIS="all",
        FMHA_FWD_FILTER=f"{ONE_KERNEL},*_d64_bf16_*_decode_*_nsquant_*,*_bf16_*,*_d64_bf16_*",
        FMHA_BWD_FILTER="*_d64_bf16_*_ndeterministic_*",
    )
    folder.build("consumer", "tile_example_fmha_fwd", "kiln")

    for family, codes in [("sm80", {"sm_80", "compute_80"}), ("sm90", {"sm_90a"})]:
        for command in folder.compile_commands(f"batches/{family}_"):
            assert {word.split("code=")[-1] for word in command if "-gencode" in word} == codes
    assert "_qr_async_" in run(folder.path / "consumer")
    for binary in ("consumer", "kiln/lib/libkiln.so"):
        assert "libcuda" not in run("ldd", folder.path / binary)
    example, hidden = folder.path / "kiln/bin/tile_example_fmha_fwd", {"CUDA_VISIBLE_DEVICES": ""}
    assert "no NVIDIA GPU" in run(example, "-s=64", succeeds=False, env=hidden)
