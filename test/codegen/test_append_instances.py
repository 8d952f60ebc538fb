"""The instances of fwd_appendkv, and the upstream names that they answer to."""

import pytest


@pytest.fixture
def types(listed):
    return lambda *flags: [
        name.split("_")[4] for name in listed("-d", "fwd_appendkv", "--targets", "gfx942", *flags)
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), ["bf16", "fp16", "fp8"]),
        (("-r", 2, "--optdim", "32,64,128,256"), ["bf16", "fp16"]),
        (("-r", "lean"), ["bf16", "fp16", "fp32", "fp8"]),
        (("-f", "fmha_fwd_appendkv_d128_bf16_*_vc_*inter_pagedkv"), ["bf16"]),
        (("-f", "*_half"), ["bf16", "fp16"]),
        (("-f", "*_d64_bf8_*"), ["fp8"]),
    ],
)
def test_receipts_and_filters_choose_the_types(types, flags, expected):
    assert types(*flags) == expected


def test_a_filter_that_matches_nothing_shows_a_name(generate, capsys):
    assert generate("-d", "fwd_appendkv", "-f", "*_nlse_*") == 1
    assert "such as fmha_fwd_appendkv_d576_fp16_" in capsys.readouterr().err
