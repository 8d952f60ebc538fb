"""GPU_TARGETS defaults to the GPU that is present. The drivers here are stand-ins."""

import os

import pytest


@pytest.mark.parametrize(
    ("capabilities", "targets"),
    [("9.0", "sm_90a"), ("8.6 8.0", "sm_80"), ("12.0 9.0", "sm_80;sm_90a"), ("7.5 8.9", "sm_80")],
)
def test_nvidia_cards(root, run, tmp_path, capabilities, targets):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\nprintf '%s\\n' {capabilities}\n")
    program.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert run("cmake", "-P", root / "cmake/PrintDetectedTargets.cmake", env=path) == targets


def test_amd_cards(root, run, tmp_path):
    for node, version in enumerate([0, 90402, 90500, 90010, 120001]):
        folder = tmp_path / "nodes" / str(node)
        folder.mkdir(parents=True)
        (folder / "properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    script = tmp_path / "detect.cmake"
    script.write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        f'include("{root}/cmake/Targets.cmake")\n'
        f'kiln_detect_amd_chips("{tmp_path}" chips)\n'
        'message("${chips}")\n'
    )
    assert run("cmake", "-P", script) == "gfx942;gfx950;gfx90a;gfx1201"
