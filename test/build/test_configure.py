"""What CMake's options do, as a project that adds Kiln sees it."""

import json
import re
import shutil

import pytest

DEFAULTS = {
    "GPU_TARGETS": "gfx942",
    "KILN_EMULATE": "ON",
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_TESTING": "OFF",
    "FMHA_FWD_ENABLE_APIS": "fwd",
    "FMHA_FWD_FILTER": "",
    "FMHA_FWD_RECEIPT": "0",
    "FMHA_FWD_OPTDIM": "-1",
    "KILN_GENERAL_INSTANCES": "ON",
    "FMHA_FWD_FAST_EXP2": "ON",
    "CK_USE_OCP_FP8": "OFF",
    "FLATMM_FILTER": "",
    "FLATMM_RECEIPT": "",
    "KILN_TRACE_FILE": "",
    "CONSUMER_MX": "OFF",
    "CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT": "0",
    "CK_TILE_FLOAT_TO_FP8_DEFAULT": "0",
}
ONE_KERNEL = "fmha_fwd_d32_fp16_batch_*_nlogits_nbias_nmask_nlse_ndropout_*"
EVERY_TARGET = "gfx942;gfx950;gfx908;gfx90a;gfx1200;gfx1201;gfx1250;sm_80;sm_90a"


@pytest.fixture(scope="module")
def consumer(build_folder, root, tmp_path_factory):
    """One folder for all, as finding the compiler is slow. Each configure resets the options."""
    return build_folder(tmp_path_factory.mktemp("build"), root / "test/build/consumer", **DEFAULTS)


def definitions(folder, file_name_part):
    command = folder.compile_commands(file_name_part)[0]
    return {word.removeprefix("-D") for word in command if word.startswith("-DCK_")}


def generator_flag(folder, name):
    return re.search(rf'--{name}=([^\s"]*)', (folder.path / "build.ninja").read_text())[1]


def test_the_defaults_are_upstreams(build_folder, root, tmp_path):
    folder = build_folder(tmp_path, root / "test/build/consumer", KILN_EMULATE="ON")
    assert f"emulator back end for {EVERY_TARGET}" in folder.configure()
    assert (generator_flag(folder, "receipt"), generator_flag(folder, "filter")) == ("0", "")
    assert definitions(folder, "client.cpp") == {
        "CK_TILE_FMHA_FWD_FAST_EXP2=1",
        "CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=0",
        "CK_TILE_FLOAT_TO_FP8_DEFAULT=0",
        "CK_TILE_FMHA_FWD_SPLITKV_API=0",
        "CK_TILE_FMHA_FWD_APPENDKV_API=0",
        "CK_TILE_FMHA_FWD_PAGEDKV_API=0",
    }
    assert "-Wall" not in folder.compile_commands("client.cpp")[0]


@pytest.mark.parametrize(
    ("options", "apis"),
    [
        ({"FMHA_FWD_ENABLE_APIS": ""}, "fwd"),
        ({"FMHA_FWD_ENABLE_APIS": "fwd_appendkv"}, "fwd,fwd_appendkv"),
        ({"FMHA_FWD_ENABLE_APIS": "fwd_splitkv;fwd"}, "fwd_splitkv,fwd"),
        ({"FMHA_FWD_ENABLE_APIS": "all"}, "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill"),
        ({"BUILD_TESTING": "ON"}, "fwd"),  # That is the consumer's own.
    ],
)
def test_the_api_list_reaches_the_generator_and_the_client(consumer, options, apis):
    consumer.configure(**options)
    assert generator_flag(consumer, "api") == apis
    assert {
        f"CK_TILE_FMHA_FWD_{word.upper()}_API={word in apis:d}"
        for word in ("splitkv", "appendkv", "pagedkv")
    } <= definitions(consumer, "client.cpp")


def test_numeric_options_reach_the_kernels_and_the_client(consumer):
    consumer.configure(
        CK_USE_OCP_FP8="ON",
        FMHA_FWD_FAST_EXP2="OFF",
        CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=2,
        CK_TILE_FLOAT_TO_FP8_DEFAULT=1,
    )
    expected = {
        "CK_TILE_USE_OCP_FP8",
        "CK_TILE_FMHA_FWD_FAST_EXP2=0",
        "CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=2",
        "CK_TILE_FLOAT_TO_FP8_DEFAULT=1",
    }
    for library in ("fmha_fwd", "fmha_bwd", "flatmm"):
        assert definitions(consumer, f"tile_{library}_instances/batches/") == expected
    assert definitions(consumer, "client.cpp") > expected


def test_mx_flatmm_instance_generate_gives_a_program_the_mx_kernels(consumer, run):
    consumer.configure(CONSUMER_MX="ON", GPU_TARGETS="gfx950", CK_USE_OCP_FP8="ON")
    (listing,) = consumer.path.rglob("tile_mx_flatmm_instances/blobs/blobs.txt")
    names = [line.rsplit("/")[-1] for line in listing.read_text().splitlines()]
    pairs = {name.split("_")[1] for name in names if re.search("_v[23]_(?!.*general)", name)}
    assert {"mxfp4xmxfp4", "mxfp6xmxfp6", "mxfp8xmxfp4", "bf16xmxfp4"} <= pairs
    assert all("mxfp" in pair for pair in pairs)
    assert "CK_TILE_USE_OCP_FP8" in definitions(consumer, "mx_client.cpp")
    inputs = run("ninja", "-C", consumer.path, "-t", "query", "mx_consumer").split()
    objects = [name for name in inputs if name.endswith(".o") and "mx_client" not in name]
    assert len(objects) == len(set(objects)) > 2
    assert all("/tile_mx_flatmm_instances.dir/" in name for name in objects)


def test_testing_enables_every_api_and_applies_its_filter_unless_one_is_given(
    build_folder, tmp_path
):
    folder = build_folder(tmp_path, **DEFAULTS | {"BUILD_TESTING": "ON"})

    def flags():
        command = re.search(r"--api=fwd,.*", (tmp_path / "build.ninja").read_text())[0]
        return [re.search(rf'--{name}=([^\s"]*)', command)[1] for name in ("api", "filter")]

    assert "unknown API 'typo'" in folder.configure(succeeds=False, FMHA_FWD_ENABLE_APIS="typo")
    folder.configure()
    assert flags() == [
        "fwd,fwd_splitkv,fwd_appendkv,pagedkv_prefill",
        "*_nlogits*_nskip*,*@*_nlogits*_nbias*,*,*_nlogits*_nskip*_pagedkv",
    ]
    folder.configure(FMHA_FWD_FILTER=ONE_KERNEL)
    assert flags()[1] == ONE_KERNEL


def test_receipt_optdim_and_general_instances_narrow_the_list(consumer):
    consumer.configure(FMHA_FWD_RECEIPT=200, FMHA_FWD_OPTDIM="32;64", KILN_GENERAL_INSTANCES="OFF")
    _, *kernels = consumer.blobs()
    assert {tuple(name.split("_")[2:5:2]) for name in kernels} == {
        ("d32", "group"),
        ("d64", "group"),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"FMHA_FWD_ENABLE_APIS": "fwd;bwd"}, "unknown API 'bwd'"),
        ({"FMHA_FWD_FILTER": "*_fp64_*"}, "matches no instance"),
        ({"FMHA_FWD_FILTER": "*[$(id)"}, "no name holds '$'"),
        ({"FMHA_FWD_FILTER": "*;*"}, "2 patterns"),
        ({"FMHA_FWD_RECEIPT": "tiny"}, "unknown receipt 'tiny'"),
        ({"FLATMM_FILTER": "*_fp64x*"}, "matches no instance of flatmm"),
        ({"FLATMM_RECEIPT": "tiny"}, "unknown receipt 'tiny'"),
        ({"CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT": 4}, "is 4, but must be 0, 1, 2 or 3"),
        ({"CK_TILE_FLOAT_TO_FP8_DEFAULT": 2}, "is 2, but must be 0 or 1"),
        ({"GPU_TARGETS": "gfx942;sm_80", "KILN_EMULATE": "OFF"}, "mixes AMD and NVIDIA"),
    ],
)
def test_a_bad_option_stops_with_its_reason(consumer, options, message):
    assert message in consumer.configure(succeeds=False, **options)


def test_without_a_supported_target_the_instances_are_skipped(consumer, run):
    output = consumer.configure(GPU_TARGETS="gfx1030", KILN_EMULATE="OFF")
    assert re.search(r"Warning.*instances are skipped: GPU_TARGETS \(gfx1030\)", output)
    assert "tile_fmha_fwd_instances" not in run("ninja", "-C", consumer.path, "-t", "targets")


def test_an_unsupported_target_beside_supported_ones_is_skipped(consumer):
    output = consumer.configure(GPU_TARGETS="gfx1030;gfx950:xnack-;sm_89")
    assert "Kiln skips gfx1030" in output
    assert "back end for gfx950;sm_80" in output


def test_instances_and_examples_are_outside_all(consumer, run):
    consumer.configure()

    def commands(target):
        return run("ninja", "-C", consumer.path, "-t", "commands", target)

    assert "batches/" in commands("tile_example_fmha_fwd")
    assert "batches/" not in commands("all")
    assert "example_fmha_fwd" not in commands("all")


def test_linking_the_instances_is_all_that_a_client_does(consumer, run):
    consumer.configure(FMHA_FWD_FILTER=ONE_KERNEL, KILN_GENERAL_INSTANCES="OFF")
    consumer.build("consumer")
    _, kernel = consumer.blobs()
    assert run(consumer.path / "consumer") == f"{kernel} fmha_fwd() gave -1"
    refusals = run(consumer.path / "consumer", "serving")
    assert "append_kv: this build lacks fwd_appendkv" in refusals
    assert "merge_attention_states: this build lacks fwd_splitkv" in refusals


def test_a_change_to_the_generator_reconfigures(build_folder, root, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(root, source, ignore=shutil.ignore_patterns("build", ".*"))
    folder = build_folder(tmp_path / "build", source, **DEFAULTS)
    folder.configure(FMHA_FWD_FILTER=ONE_KERNEL)
    assert "Configuring" not in folder.build("tile_fmha_fwd_instances_blobs")

    speed_column = r"\d+(?=, +[01], +[01]\n)"
    for file, old, new in [
        ("codegen/forward/instance.py", "psskddv", "renamed"),
        ("codegen/templates/forward_api.cpp.jinja", "The table of", "Reworded"),
        ("instances/attention_forward.csv", speed_column, "12345"),
    ]:
        (source / file).write_text(re.sub(old, new, (source / file).read_text()))
        assert "Configuring" in folder.build("tile_fmha_fwd_instances_blobs")
        (table,) = folder.path.rglob("fmha_fwd_api.cpp")
        assert new in table.read_text()
    assert all("renamed" in name for name in folder.blobs()[1:])


def test_a_trace_chooses_the_instances_and_a_change_to_it_reconfigures(consumer, tmp_path):
    call = {"version": 1, "call": "attention", "dtype": "fp16", "kv_dtype": "fp16", "features": []}
    trace = tmp_path / "my trace.jsonl"
    trace.write_text(json.dumps(call | {"head_dim_qk": 32, "head_dim_v": 32}))
    options = {"KILN_TRACE_FILE": trace, "KILN_GENERAL_INSTANCES": "OFF"}
    consumer.configure(**options)
    names = consumer.kernels()
    assert {name[:18] for name in names} == {"fmha_fwd_d32_fp16_"}

    trace.write_text(trace.read_text().replace("fp16", "bf16"))
    consumer.build("tile_fmha_fwd_instances_blobs")
    assert consumer.kernels() == [name.replace("_fp16_", "_bf16_") for name in names]

    trace.write_text("\nnonsense\n")
    assert "line 2: 'nonsense' is not JSON" in consumer.configure(succeeds=False, **options)
