"""The audit of MX on AMD's scaled matrix instructions. No test here needs a GPU."""

import re
import sys
from dataclasses import replace

import pytest
from test_gpu_builds import HIP_COMPILER

from hip_audit.code_objects import read_kernels
from hip_audit.rules import faults

# test_gpu_builds.py audits the rest of gfx950's.
BLOBS = {"gfx950": "flatmm_mxfp8xmxfp4_*_v3_*", "gfx1250": "flatmm_mx*_v3_*"}


@pytest.fixture(scope="module")
def kernels(root, run, tmp_path_factory):
    """Scaled instances of receipt `test`, by how they bring A to LDS."""
    found = {"direct": [], "async": [], "tdm": []}
    for target, pattern in BLOBS.items():
        folder = tmp_path_factory.mktemp(target)
        flags = ("--api=flatmm", f"--targets={target}", "--receipt=test", f"--output_dir={folder}")
        run(sys.executable, root / "generate.py", *flags)
        source, code_object = folder / "all.hip", folder / "all.co"
        source.write_text("".join(f'#include "{blob}"\n' for blob in sorted(folder.glob(pattern))))
        run(
            *(*HIP_COMPILER, "-std=c++20", "-O3", "-fno-slp-vectorize", "-I", root / "include"),
            *(f"--offload-arch={target}", "--cuda-device-only", "--no-gpu-bundle-output"),
            *("-c", source, "-o", code_object),
        )
        for kernel in read_kernels(code_object):
            way = "direct" if target == "gfx950" else "tdm" if kernel.has("tdm") else "async"
            found[way].append(kernel)
    return found


@pytest.mark.parametrize(
    ("way", "product", "copy"),
    [
        ("direct", "v_mfma_scale_f32_16x16x128_f8f6f4", r"buffer_load_dwordx4 .* lds"),
        ("async", "v_wmma_scale_f32_16x16x128_f8f6f4", "global_load_async_to_lds_b128"),
        ("tdm", "v_wmma_scale_f32_16x16x128_f8f6f4", "tensor_load_to_lds"),
    ],
)
def test_each_pipeline_has_its_instructions_and_passes(kernels, way, product, copy):
    assert kernels[way]
    for kernel in kernels[way]:
        loop = "\n".join(f"{each.opcode} {each.operands}" for each in kernel.loop)
        assert product in loop
        assert re.search(copy, loop)
        assert list(faults(kernel)) == []


@pytest.mark.parametrize(
    ("way", "old", "new", "fault"),
    [
        ("direct", "mfma_scale", "mfma", "other than the scaled 16x16x128"),
        ("direct", "cbsz:4", "cbsz:2", "other formats than its own"),
        ("async", "MATRIX_FMT_FP4", "MATRIX_FMT_BF6", "other formats than its own"),
        ("direct", " lds$", "", "does not bring A to LDS by direct loads"),
        ("tdm", "tensor_load", "global_load_async", "does not bring A to LDS by tensor loads"),
        ("async", "buffer_load_b128", "buffer_load_b64", "128 bits at a time"),
        ("direct", r"vmcnt\(4\)", "vmcnt(5)", "barrier with a copy of A in flight"),
        ("async", "asynccnt 0x0", "asynccnt 0x1", "barrier with a copy of A in flight"),
        ("tdm", "tensorcnt", "asynccnt", "barrier with a copy of A in flight"),
        ("async", "s_wait_dscnt .*", "s_wait_asynccnt 0x0", "A's copies in flight across only"),
    ],
)
def test_the_audit_names_each_planted_fault_alone(kernels, way, old, new, fault):
    def changed(instruction):
        text = re.sub(old, new, f"{instruction.opcode} {instruction.operands}")
        opcode, _, operands = text.partition(" ")
        return replace(instruction, opcode=opcode, operands=operands)

    kernel = kernels[way][0]
    (found,) = faults(replace(kernel, loop=list(map(changed, kernel.loop))))
    assert fault in found
