"""No valid call lacks a kernel, however narrow the filter."""

import re

# Of all the plain calls with 64 channels, these in batch mode with LSE and a mask.
FILTER = "fmha_fwd_d64_fp16_batch_*_vr_*_nlogits_nbias_mask_lse_ndropout_nskip_*"


def test_a_general_instance_serves_what_the_filter_left_out(build_folder, run, tmp_path):
    folder = build_folder(
        tmp_path,
        GPU_TARGETS="gfx942",
        KILN_EMULATE="ON",
        BUILD_TESTING="ON",
        FMHA_FWD_FILTER=FILTER,
        FMHA_FWD_OPTDIM="64",
    )
    folder.configure()
    kernels = {blob for blob in folder.blobs() if blob != "fmha_fwd_api"}
    assert sorted("_general" in kernel for kernel in kernels) == [False, True]

    # The sweep draws every option for the types and head sizes that were built, and fails if the
    # dispatcher refuses a call.
    folder.build("kiln_sweep")
    report = run(tmp_path / "bin/kiln_sweep", "--count=400", "--max-length=140")
    assert "400 calls, 0 failed" in report
    assert set(re.findall(r"fmha_fwd_\w+", report)) == kernels
