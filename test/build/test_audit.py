"""script/audit_hip.py and script/compile_instances.py. No test here needs a GPU."""

import re
import sys

import pytest
from test_gpu_builds import HIP_COMPILER

# In one file, with no limit to speak of: that on the mean is for forward's whole list.
UNTIMED = ("--batch=32", "--max-mean=60")
CHIPS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1201", "gfx1250")

# A loop that breaks no rule. Each macro plants one fault.
KERNEL = """
template <class T, int n> using V = T __attribute__((ext_vector_type(n)));
#ifdef NARROW_LOADS
using Loaded = V<int, 2>;
#else
using Loaded = V<int, 4>;
#endif
extern "C++" __attribute__((global, amdgpu_flat_work_group_size(256, 256)))
void NAME(const Loaded* in, V<float, 16>* out, int count) {
  __attribute__((shared)) int lds[10240];
  asm volatile("" ::"s"((__attribute__((address_space(3))) int*)lds));
  in += __builtin_amdgcn_workitem_id_x();
  V<float, 16> c{};
  V<_Float16, 8> a{};
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    Loaded next = in[i * 256];
#ifdef EARLY_WAIT
    asm volatile("" : "+v"(next));
#endif
    __builtin_amdgcn_sched_barrier(0);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
#if defined(NARROW_PRODUCTS)
      c = __builtin_amdgcn_mfma_f32_32x32x8f16(a.lo, a.hi, c, 0, 0, 0);
#elif !defined(NO_PRODUCTS)
      c = __builtin_amdgcn_mfma_f32_32x32x16_f16(a, a, c, 0, 0, 0);
#endif
    }
    __builtin_amdgcn_sched_barrier(0);
#ifdef BRANCHY
    asm volatile(".rept 2000\\ns_cbranch_execz 0\\n.endr");
#endif
#ifdef BUSY
    asm volatile(".rept 24\\nv_nop\\n.endr");
#endif
    asm volatile("" : "+v"(next));
    __builtin_memcpy(&a, &next, sizeof(next));
  }
#ifdef SCRATCH
  volatile int spilled[512];
  spilled[count] = 1;
#endif
  *out = c;
}
"""


@pytest.fixture
def audit(root, run, tmp_path):
    """Audits KERNEL, compiled with one macro."""

    def compile_and_audit(macro, name="fmha_fwd_probe_gfx950", succeeds=False):
        source, code_object = tmp_path / "probe.hip", tmp_path / "probe.co"
        source.write_text(KERNEL)
        run(
            *(*HIP_COMPILER, "-O2", "-nogpuinc", "--offload-arch=gfx950", "--cuda-device-only"),
            *("--no-gpu-bundle-output", f"-DNAME={name}", f"-D{macro}"),
            *("-c", source, "-o", code_object),
        )
        return run(sys.executable, root / "script/audit_hip.py", code_object, succeeds=succeeds)

    return compile_and_audit


def test_a_sound_kernel_passes_and_is_described(audit):
    words = audit("SOUND", succeeds=True).split()
    row = dict(zip(words[: len(words) // 2], words[len(words) // 2 :], strict=True))
    expected = {"LDS": "40960", "waves": "4", "spills": "0+0", "matrix": "8", "overlap": "100%"}
    assert row == row | expected | {"target": "gfx950", "global": "1"}


@pytest.mark.parametrize(
    ("macro", "fault"),
    [
        ("NO_PRODUCTS", "has no loop of matrix instructions"),
        ("SCRATCH", "spills or uses scratch"),
        ("NARROW_PRODUCTS", "uses v_mfma_f32_32x32x8_f16, and gfx950 has 32x32x16"),
        ("NARROW_LOADS", "does not load K and V 128 bits at a time"),
        ("EARLY_WAIT", "has loads in flight across only 0%"),
        ("BUSY", "other instructions per matrix instruction, over its ceiling of 3.0"),
    ],
)
def test_the_audit_names_each_fault_alone(audit, macro, fault):
    _, error = audit(macro).split("error: fmha_fwd_probe_gfx950 on gfx950 ")
    assert fault in error


@pytest.mark.parametrize("macro", ["SCRATCH", "BRANCHY"])
def test_a_general_instance_may_spill_and_branch(audit, macro):
    assert "_general_" in audit(macro, name="fmha_fwd_probe_general_gfx950", succeeds=True)


def test_a_file_without_kernels_is_an_error(root, run):
    script = root / "script/audit_hip.py"
    assert "no AMD kernel of Kiln" in run(sys.executable, script, sys.executable, succeeds=False)
    assert "cannot read" in run(sys.executable, script, root / "README.md", succeeds=False)
    assert "cannot read" in run(sys.executable, script, root / "missing.so", succeeds=False)


@pytest.fixture
def compile_instances(root, run):
    def compile_and_audit(target, *flags):
        report = run(
            sys.executable, root / "script/compile_instances.py", target, "--audit", *flags
        )
        audited = len({word for word in report.split() if word.startswith("fmha_")})
        assert f"compiled {audited} of" in report
        return report

    return compile_and_audit


def test_forward_instances_compile_within_their_time(compile_instances):
    assert "compiled 8 of" in compile_instances("gfx942", "--sample=8")


@pytest.mark.parametrize("target", CHIPS)
def test_the_sample_of_each_chip_passes_the_audit(compile_instances, target):
    apis = "--api=fwd,fwd_splitkv,pagedkv_prefill,bwd"
    report = compile_instances(target, apis, "--receipt=sample", *UNTIMED)
    assert all(f"fmha_{kind}_d" in report for kind in ("fwd", "fwd_splitkv", "fwd_pagedkv", "bwd"))


@pytest.mark.parametrize("target", CHIPS)
def test_the_gemm_sample_of_each_chip_passes_the_audit(root, run, target):
    script = root / "script/compile_instances.py"
    flags = ("--audit", "--api=flatmm", "--receipt=sample", *UNTIMED)
    report = run(sys.executable, script, target, *flags)
    assert re.search(r"flatmm_\w+_b\d+x\d+x\d+_", report)
    assert "flatmm_helper_sort_" in report


def test_each_kind_of_general_instance_compiles(compile_instances):
    """With whole heads, and in chunks of 16 bits, of doubles or of planes."""
    filters = "--filter=*_d512_fp[13][62]_*_general,*_general,*_fp32_*_general"
    flags = ("--api=fwd,pagedkv_prefill,bwd", "--receipt=test", filters)
    report = compile_instances("gfx942", *flags, *UNTIMED)
    assert all(word in report for word in ("pagedkv_d128", "fwd_d512_fp32", "bwd_d512_fp32"))


def test_only_attention_flushes_denormals(root, run, tmp_path):
    compiler = tmp_path / "llvm/bin/clang++"
    compiler.parent.mkdir(parents=True)
    compiler.write_text(
        "#!/bin/sh\n"
        'case "$*" in *flush-denormals*) wrong=flatmm_;; *) wrong=fmha_;; esac\n'
        'for word; do case $word in *.hip) grep -q $wrong "$word" && exit 1;; esac; done\n'
        "exit 0\n"
    )
    compiler.chmod(0o755)
    flags = ("--api=fwd,flatmm", "--filter=*_d32_*_general,*_general")
    command = (root / "script/compile_instances.py", "gfx942", *flags)
    assert ": 0 failed" in run(sys.executable, *command, env={"ROCM_PATH": str(tmp_path)})


def test_an_instance_that_does_not_compile_is_named(root, run, tmp_path):
    compiler = tmp_path / "llvm/bin/clang++"
    compiler.parent.mkdir(parents=True)
    compiler.write_text(
        "#!/bin/sh\n"
        'for word; do case $word in *.hip) grep -q _bf16_ "$word" && exit 1;; esac; done\n'
        "exit 0\n"
    )
    compiler.chmod(0o755)
    command = (root / "script/compile_instances.py", "gfx942", "--filter=*_d32_*_general")
    report = run(sys.executable, *command, succeeds=False, env={"ROCM_PATH": str(tmp_path)})
    assert "compiled 2 of 2 listed instances: 1 failed" in report
    assert "error: fmha_fwd_d32_bf16_" in report
