"""The instances of a user's variant, and the flags whose text reaches C++."""

import pytest

FLAGS = {"--variant": "mine", "--variant_type": "app::Mine", "--variant_header": "app/mine.hpp"}


def flags(**changes):
    chosen = FLAGS | {f"--{name}": value for name, value in changes.items()}
    return [f"{flag}={value}" for flag, value in chosen.items() if value is not None]


def test_a_variant_gets_both_pipelines_and_a_general_instance(listed):
    names = listed(*flags(targets="sm_90a", optdim=128, variant_dtypes="bf16"))
    assert all(name.startswith("fmha_fwd_d128_bf16_") for name in names)
    assert all(name.endswith("_mine_sm90") for name in names)
    kinds = {("_qr_async_" in name, "_general_" in name) for name in names}
    assert kinds == {(True, False), (False, False), (False, True)}


def test_general_instances_outlive_the_filter(listed):
    names = listed(*flags(targets="gfx942", optdim=64, filter="nothing"))
    assert [name.split("_")[3] for name in names] == ["bf16", "fp16"]
    assert all("_general_" in name for name in names)


def test_the_longest_name_makes_files_that_can_be_written(generate, tmp_path):
    assert generate("-o", tmp_path, *flags(targets="sm_90a,gfx950", variant="x" * 40)) == 0


@pytest.mark.parametrize(
    "type_name", ["Mine", "::a::B<>", "ck_tile::ComposedAttention<ck_tile::ALIBI | 4, true>"]
)
def test_a_type_may_have_plain_template_arguments(generate, tmp_path, type_name):
    assert generate("-o", tmp_path, *flags(variant_type=type_name, optdim=64)) == 0
    assert f"= {type_name};" in (tmp_path / "fmha_fwd_mine_api.cpp").read_text()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("variant", "two words", "--variant: "),
        ("variant", "x" * 41, "--variant: "),
        ("variant_type", "int; int x", "--variant_type: "),
        ("variant_type", "Mine\n", "--variant_type: "),
        ("variant_type", "A<B<1>>", "an alias"),
        ("variant_header", 'a.hpp"\nint x;//', "--variant_header: "),
        ("variant_header", "", "--variant_header: "),
        ("variant_header", None, "needs all of"),
        ("variant_dtypes", "fp16,fp32", "not 'fp32'"),
        ("receipt", "lean", "no --receipt"),
        ("mask", "generic", "no --mask"),
        ("api", "bwd", "no --api but fwd"),
    ],
)
def test_bad_text_is_refused_by_its_flag(generate, capsys, tmp_path, name, value, message):
    assert generate("-o", tmp_path / "blobs", *flags(**{name: value})) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "blobs").exists()
