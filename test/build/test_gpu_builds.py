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
NO_AMD_CARD = {"HIP_VISIBLE_DEVICES": "-1"}
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="the CUDA toolkit is missing")


@pytest.fixture(scope="module")
def hip(build_folder, root):
    """Every API's specialised tiles. test_audit.py compiles some general ones, which take longer.

    The folder is kept, so that a second run compiles only what changed.
    """
    folder = build_folder(root / "build/test-hip", GPU_TARGETS="gfx942;gfx950")
    assert "hip back end" in folder.configure(
        FMHA_FWD_ENABLE_APIS="all",
        FMHA_FWD_RECEIPT="test",
        KILN_GENERAL_INSTANCES="OFF",
        KILN_INSTALL="tile_fmha_fwd_instances;kiln",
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
    assert "no AMD GPU" in run(example, "-s=64", succeeds=False, env=NO_AMD_CARD)


def test_flash_attentions_build(root, run, tmp_path):
    """Four runs into one folder, whose files become .cu. The filters only shorten the test."""
    example, clients = root / "example/ck_tile/01_fmha", root / "test/build/application"
    for direction, pattern in {
        "fwd": "*_fp16_batch_*_nbias_nmask_lse_ndropout_*",
        "fwd_appendkv": "*_fp16_*",
        "fwd_splitkv": "*_fp16_batch_*_nbias_nmask_*_npagedkv",
        "bwd": "*_fp16_batch_*_nbias_*_nmask_ndropout_ndeterministic_*",
    }.items():
        run(
            *(sys.executable, example / "generate.py", "-d", direction, "--output_dir", tmp_path),
            *("--receipt", "2", "--optdim", "32", "--filter", pattern),
            # Like flash-attention, it compiles every family's files for its one chip.
            *("--general_instances", "off", *([] if direction == "fwd" else ["--targets=gfx942"])),
        )
    blobs = [shutil.copy(path, path.with_suffix(".cu")) for path in tmp_path.glob("fmha_*wd*.cpp")]
    assert len(blobs) == len(list(tmp_path.glob("*.cpp")))

    flags = ["-std=c++20", "-I", root / "include", "-I", example]
    flags += ["-DCK_TILE_FMHA_FWD_FAST_EXP2=1", "-DCK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=3"]
    hip = [*HIP_COMPILER, *flags, "--offload-arch=gfx942", "-x", "hip", "-c"]
    # Parsing is most of the time, so the kernels share a file, and the tables skip the device.
    tables = [blob for blob in blobs if blob.stem.endswith("_api")]
    batch = tmp_path / "kernels.cu"
    batch.write_text("".join(f'#include "{blob}"\n' for blob in sorted({*blobs} - {*tables})))
    run(*hip, "-O3", batch, "-o", batch.with_suffix(".o"))
    for table in tables:
        run(*hip, "--cuda-host-only", table, "-o", table.with_suffix(".o"))
    link = [*tmp_path.glob("*.o"), f"-L{ROCM}/lib", f"-Wl,-rpath,{ROCM}/lib", "-lamdhip64"]
    for client in ("attend", "other_calls"):
        run("c++", *flags, clients / f"{client}.cpp", *link, "-o", tmp_path / client)

    assert "no AMD GPU" in run(tmp_path / "attend", succeeds=False, env=NO_AMD_CARD)
    output = run(tmp_path / "other_calls")
    kernels = [blob.stem for blob in blobs if "_qr_" in blob.name or "_bwd_d32" in blob.name]
    assert len(kernels) >= 3
    assert set(kernels) <= set(output.split())
    for call in ("appendkv", "splitkv", "bwd"):
        assert f"{call} gave -1: data_type" in output


def test_an_installed_hip_build_links_under_another_compiler(hip, application, run, tmp_path):
    run("cmake", "--install", hip.path, "--prefix", tmp_path / "prefix")
    application.configure(CMAKE_PREFIX_PATH=tmp_path / "prefix", CMAKE_CXX_COMPILER="g++")
    application.build("application")
    assert "no AMD GPU" in run(application.path / "application", succeeds=False, env=NO_AMD_CARD)


def test_a_projects_own_settings_do_not_spoil_the_kernels(application, root, run):
    application.configure(
        KILN_FOLDER=root,
        GPU_TARGETS="gfx942",
        FMHA_FWD_RECEIPT="test",
        CMAKE_CXX_COMPILER=HIP_COMPILER[0],
        CMAKE_BUILD_TYPE="MinSizeRel",
        CMAKE_CXX_FLAGS="-ffast-math",
        CMAKE_UNITY_BUILD="ON",
    )
    command, *_ = application.compile_commands("batches/")
    assert [word for word in command if word.startswith("-O")] == ["-Os", "-O3"]
    assert [word for word in command if "fast-math" in word] == ["-ffast-math", "-fno-fast-math"]
    assert application.compile_commands("fmha_fwd_api.cpp")
    assert "BUILD_TESTING" not in (application.path / "CMakeCache.txt").read_text()
    assert "kiln_reference" not in run("ninja", "-C", application.path, "-t", "commands", "all")


def test_hip_under_another_compiler_names_the_fix(build_folder, tmp_path):
    folder = build_folder(tmp_path, GPU_TARGETS="gfx942", CMAKE_CXX_COMPILER="g++")
    assert "-DCMAKE_CXX_COMPILER=clang++-22" in folder.configure(succeeds=False)


@needs_nvcc
def test_nvcc_compiles_the_tables(root, run, tmp_path):
    """CMake gives them to the host compiler, but a build without it gives nvcc every file."""
    apis = "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill,bwd,flatmm"
    flags = ["--targets=sm_90a", "--receipt=sample", "--api", apis]
    run(sys.executable, root / "generate.py", "-o", tmp_path, *flags)
    # Parsing is most of the time, so they share a file, but for the one with the others' stand-ins.
    forward, others = tmp_path / "fmha_fwd_api.cpp", tmp_path / "others.cu"
    tables = sorted({*tmp_path.glob("*_api.cpp")} - {forward})
    others.write_text("".join(f'#include "{table}"\n' for table in tables))
    folders = ("include", "example/ck_tile/01_fmha", "example/ck_tile/18_flatmm")
    for source in (forward, others):
        run(
            *("nvcc", "-x", "cu", "-gencode=arch=compute_90a,code=sm_90a", "-std=c++20"),
            *(f"-I{root / folder}" for folder in folders),
            *("-c", source, "-o", source.with_suffix(".o")),
        )


@needs_nvcc
def test_a_cuda_build_inside_another_project(application, build_folder, root, run, tmp_path):
    folder = build_folder(root / "build/test-cuda", root / "test/build/consumer")
    # A kernel of each API and pipeline. test_variant_example.py gives nvcc a general one.
    folder.configure(
        GPU_TARGETS="sm_80;sm_90a",
        CMAKE_BUILD_TYPE="Release",
        KILN_GENERAL_INSTANCES="OFF",
        KILN_INSTALL="tile_fmha_fwd_instances",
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

    run("cmake", "--install", folder.path, "--prefix", tmp_path / "prefix")
    application.configure(CMAKE_PREFIX_PATH=tmp_path / "prefix")
    application.build("application")
    assert "no NVIDIA GPU" in run(application.path / "application", succeeds=False, env=hidden)
