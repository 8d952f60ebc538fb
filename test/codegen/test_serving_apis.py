"""The instances of fwd_splitkv and pagedkv_prefill that run forward's main loops."""

import pytest

SMALL = ("--targets=gfx942", "--optdim=128")


def prefill(names):
    others = {"combine", "decode", "general"}
    return [name for name in names if not others & set(name.split("_"))]


def endings(names, count):
    return {tuple(name.split("_")[-1 - count : -1]) for name in prefill(names)}


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize("receipt", ["0", "lean"])
def test_upstreams_test_filter_selects_instances_of_each_api(listed, target, receipt):
    apis = "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill"
    patterns = "*_nlogits*_nskip*,*@*_nlogits*_nbias*,*,*_nlogits*_nskip*_pagedkv"
    names = listed("--targets", target, "--optdim=128", "-r", receipt, "-a", apis, "-f", patterns)
    for stem in ("fwd_d128", "fwd_splitkv_combine", "fwd_appendkv", "fwd_pagedkv_d128"):
        assert any(name.startswith(f"fmha_{stem}_") for name in names)
    assert not [name for name in names if "_logits_" in name or "_skip_" in name]


def test_split_names_end_as_upstreams(listed):
    assert endings(listed(*SMALL, "-a", "fwd_splitkv"), 4) == {
        (mask, "lse", "nsquant", paged)
        for mask in ("mask", "nmask")
        for paged in ("pagedkv", "npagedkv")
    }


def test_paged_names_end_as_upstreams(listed):
    assert endings(listed(*SMALL, "-a", "pagedkv_prefill"), 4) == {
        (lse, skip, "nsquant", "pagedkv") for lse in ("lse", "nlse") for skip in ("skip", "nskip")
    }


@pytest.mark.parametrize("pattern", ["*@*_alibi_*", "@*_alibi_*", "*_alibi_*"])
def test_the_main_kernels_pattern_comes_last(listed, pattern):
    expected = [name for name in prefill(listed(*SMALL, "-a", "fwd_splitkv")) if "_alibi_" in name]
    assert prefill(listed(*SMALL, "-a", "fwd_splitkv", "-f", pattern)) == expected


@pytest.mark.parametrize(
    ("api", "receipt", "dropped"),
    [
        ("fwd_splitkv", "2", {"logits", "bias"}),
        ("fwd_splitkv", "3", set()),
        ("fwd_splitkv", "200", {"batch"}),
        ("pagedkv_prefill", "3", {"bias", "skip"}),
        ("pagedkv_prefill", "100", {"group"}),
    ],
)
def test_numbered_receipts(listed, api, receipt, dropped):
    everything = prefill(listed(*SMALL, "-a", api))
    expected = [name for name in everything if not dropped & set(name.split("_"))]
    assert prefill(listed(*SMALL, "-a", api, "-r", receipt)) == expected


@pytest.mark.parametrize(
    ("api", "stem"), [("fwd_splitkv", "splitkv"), ("pagedkv_prefill", "pagedkv")]
)
def test_a_receipt_that_empties_an_api_leaves_its_dispatcher(generate, tmp_path, api, stem):
    assert generate(*SMALL, "-a", api, "-r", "800", "-o", tmp_path) == 0
    assert "return {};" in (tmp_path / f"fmha_fwd_{stem}_api.cpp").read_text()


@pytest.mark.parametrize("api", ["fwd_splitkv", "pagedkv_prefill"])
def test_a_filter_that_empties_an_api_is_an_error(generate, capsys, api):
    assert generate(*SMALL, "-a", api, "-f", "*_fp64_*") == 1
    assert f"matches no instance of {api}" in capsys.readouterr().err


def test_fwd_stands_in_only_for_the_apis_that_are_not_generated_with_it(generate, tmp_path):
    def stand_ins(apis):
        assert generate("--targets=sm_80", "--optdim=32", "-a", apis, "-o", tmp_path) == 0
        text = (tmp_path / "fmha_fwd_api.cpp").read_text()
        return {word for word in ("paged_instances", "merge_parts", "append_kv") if word in text}

    assert stand_ins("fwd") == {"paged_instances", "merge_parts", "append_kv"}
    assert stand_ins("fwd,fwd_splitkv,pagedkv_prefill") == {"append_kv"}
