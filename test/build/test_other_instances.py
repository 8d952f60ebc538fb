"""Emulator builds with other instances than the tests' own."""

import re

import pytest

TARGETS = ("gfx942", "gfx950", "gfx908", "gfx90a", "gfx1201", "gfx1250", "sm_80", "sm_90a")
# Of all the plain calls with 64 channels, these in batch mode with LSE and a mask.
FILTER = "fmha_fwd_d64_fp16_batch_*_vr_*_nlogits_nbias_mask_lse_ndropout_nskip_*"
# The tests enable the other APIs too.
OTHER_FILTERS = (
    "*_d64_fp16_*_decode_*_nsquant_*,*_fp16_*,*_d64_fp16_batch_*_nlogits_nbias_mask_nlse_*"
)


def test_a_general_instance_serves_what_the_filter_left_out(build_folder, run, tmp_path):
    folder = build_folder(
        tmp_path,
        GPU_TARGETS="gfx942",
        KILN_EMULATE="ON",
        BUILD_TESTING="ON",
        FMHA_FWD_FILTER=f"{FILTER},{OTHER_FILTERS}",
        FMHA_BWD_FILTER="*_d64_fp16_*_general",
        FMHA_FWD_OPTDIM="64",
    )
    folder.configure()
    kernels = {blob for blob in folder.blobs() if blob.startswith("fmha_fwd_d")}
    assert sorted("_general" in kernel for kernel in kernels) == [False, True]

    # The sweep draws every option for the types and head sizes that were built, and fails if the
    # dispatcher refuses a call.
    folder.build("kiln_sweep")
    report = run(
        tmp_path / "bin/kiln_sweep", "--operation=attention", "--count=200", "--max-length=140"
    )
    assert "200 calls, 0 failed" in report
    assert set(re.findall(r"fmha_fwd_d\w+", report)) == kernels


@pytest.fixture
def run_on_every_target(build_folder, run, tmp_path):
    def build_and_run(program, cases, **options):
        folder = build_folder(
            tmp_path,
            GPU_TARGETS=";".join(TARGETS),
            KILN_EMULATE="ON",
            BUILD_TESTING="ON",
            **options,
        )
        folder.configure()
        folder.build(program)
        return run(tmp_path / "bin" / program, f"--gtest_filter={cases}")

    return build_and_run


def test_a_seeded_sample_of_all_instances_runs_on_every_target(run_on_every_target):
    report = run_on_every_target(
        "test_attention", "Instance.*", FMHA_FWD_RECEIPT="sample", FMHA_FWD_FILTER="*"
    )
    for target in TARGETS:
        assert len(re.findall(rf"OK \] Instance\.IsRightAroundItsTile/{target}_", report)) >= 5


def test_so_does_a_sample_of_backward(run_on_every_target):
    """It runs forward first. Those kernels are the preset's, and so come from ccache."""
    report = run_on_every_target(
        "test_backward", "BackwardTile.*", FMHA_FWD_RECEIPT="test", FMHA_BWD_RECEIPT="sample"
    )
    for target in TARGETS:
        assert f"OK ] BackwardTile.IsRightAroundIt/{target}_" in report
