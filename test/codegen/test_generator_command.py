"""What the generator writes, and what it says about a bad request."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMALL = ("--optdim", "64", "-f", "*_fp16_batch_*")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_list_names_the_files_that_are_written(generate, tmp_path):
    folder = tmp_path / "new" / "folder"
    assert generate(*SMALL, "-l", folder / "list.txt") == 0
    assert list(contents(folder)) == ["list.txt"]
    assert generate(*SMALL, "-l", folder / "list.txt") == 0
    assert generate(*SMALL, "-o", folder) == 0
    assert sorted((folder / "list.txt").read_text().splitlines()) == sorted(
        str(path) for path in folder.glob("fmha_*wd*.cpp")
    )


def test_the_table_holds_each_blob_with_its_config(generate, tmp_path):
    assert generate("--targets=gfx942,sm_90a", "-r", "test", "-o", tmp_path) == 0
    blobs = contents(tmp_path)
    rows = re.findall(r'\{"(\w+)",(.*?)&instances::launch_\1,', blobs.pop("fmha_fwd_api.cpp"), re.S)
    field = re.compile(r"\.(\w+) = (.*),")
    assert {f"{name}.cpp": field.findall(row) for name, row in rows} == {
        name: field.findall(text) for name, text in blobs.items()
    }
    header = (ROOT / "include/kiln/attention_instances.hpp").read_text()
    members = re.findall(
        r"(\w+)(?: = .*)?;", re.search(r"struct ForwardConfig \{(.*?)\};", header, re.S)[1]
    )
    assert [name for name, _ in field.findall(rows[0][1])] == members


def test_both_scripts_write_the_same_whatever_the_hash_seed_and_target_order(tmp_path):
    runs = [
        ("generate.py", "gfx942,sm_90a", "1"),
        ("example/ck_tile/01_fmha/generate.py", "sm_90a,gfx942", "2"),
    ]
    for script, targets, seed in runs:
        command = [sys.executable, ROOT / script, "--targets", targets, "--output_dir", seed]
        command += ["--optdim", "64"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert len(contents(tmp_path / "1")) > 100
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_only_what_changed_is_rewritten(generate, tmp_path):
    generate(*SMALL, "-o", tmp_path)
    before = contents(tmp_path)
    damaged = tmp_path / min(name for name in before if "_d64_" in name)
    damaged.write_text(damaged.read_text().swapcase())  # It keeps its size.
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    generate(*SMALL, "-o", tmp_path)
    assert contents(tmp_path) == before
    assert [path for path in tmp_path.iterdir() if path.stat().st_mtime > 0] == [damaged]


def test_flash_attentions_four_runs_share_a_folder(generate, tmp_path, capsys):
    flags = ("--output_dir", tmp_path, "--receipt", "2", "--optdim", "32,64,128,256")
    assert generate("-d", "fwd", *flags) == 0
    assert capsys.readouterr().err == ""
    forward = contents(tmp_path)
    for api in ("fwd_appendkv", "fwd_splitkv", "bwd"):
        assert generate("-d", api, *flags) == 0
    assert contents(tmp_path).items() > forward.items()
    assert "fmha_fwd_api.cpp" in forward


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--targets", "gfx942,gfx1100"], "unknown target 'gfx1100'"),
        (["--targets", ""], "unknown target ''"),
        (["-a", "fwd,sideways"], "unknown API 'sideways'"),
        (["-a", "fwd,fwd"], "'fwd' is given twice"),
        (["-r", "tiny"], "unknown receipt 'tiny'"),
        (["-r", "800", "--optdim", "32"], "--receipt 800 selects no instance"),
        (["-r", "801", "--optdim", "32"], "--receipt 801 selects no instance"),
        (["-r", "888", "--optdim", "32"], "--receipt 888 selects no instance"),
        (["-f", "*_fp64_*"], "--filter '*_fp64_*' with --receipt 0 matches no instance"),
        (["-f", "d128"], "must match a whole name"),
        (["-f", "*_gfx9"], "matches no instance"),
        (["-f", "*_alibi_*", "-r", "4"], "matches no instance"),
        (["--targets=sm_80", "-r", "100", "-f", "*_group_*"], "matches no instance"),
        (["-f", "*,*"], "2 patterns"),
        (["-f", "*@*"], "too many '@'"),
        (["-f", "$(id)"], "no name holds '$'"),
        (["--optdim", "48"], "no bucket [48]"),
        (["--optdim", "64,big"], "not a comma list of numbers"),
    ],
)
def test_a_bad_request_says_why_and_writes_nothing(generate, tmp_path, capsys, flags, message):
    assert generate(*flags) == 1
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("flags", "same_as", "message"),
    [
        (["-r", "7"], [], "unknown receipt 7 acts as 0"),
        (["--optdim=48,64"], ["--optdim=64"], "no bucket [48]"),
        (
            ["--targets=gfx942,sm_90a", "-f", "*_qr_async_*"],
            ["--targets=sm_90a", "-f", "*_qr_async_*"],
            "matches no instance of fwd for gfx9",
        ),
    ],
)
def test_a_doubtful_request_gets_a_warning(listed, capsys, flags, same_as, message):
    assert listed(*flags) == listed(*same_as)
    (warning,) = capsys.readouterr().err.splitlines()
    assert "warning" in warning
    assert message in warning


def test_an_output_folder_that_is_a_file_is_left_alone(generate, tmp_path, capsys):
    (tmp_path / "taken").write_text("mine")
    assert generate("-o", tmp_path / "taken") == 1
    assert "taken" in capsys.readouterr().err
    assert contents(tmp_path) == {"taken": "mine"}
