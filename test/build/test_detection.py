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


@pytest.fixture
def choose_for_pip(root, run, tmp_path):
    """What a wheel is built for, on a machine with the given NVIDIA card, or none."""
    script = tmp_path / "choose.cmake"
    script.write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        f'include("{root}/cmake/Targets.cmake")\n'
        "function(kiln_detect_amd_chips)\nendfunction()\n"
        f'include("{root}/cmake/WheelTargets.cmake")\n'
        "kiln_choose_targets()\n"
        'message("${KILN_BACKEND}: ${KILN_TARGETS}")\n'
    )

    def choose(card="", cuda="", rocm="", options=(), succeeds=True):
        program = tmp_path / "nvidia-smi"
        program.write_text(f"#!/bin/sh\necho {card}\n")
        program.chmod(0o755)
        env = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "TORCH_CUDA_ARCH_LIST": cuda,
            "PYTORCH_ROCM_ARCH": rocm,
        }
        return run("cmake", *options, "-P", script, env=env, succeeds=succeeds)

    return choose


@pytest.mark.parametrize(
    ("machine", "choice"),
    [
        ({}, "emulator: gfx942"),
        ({"card": "7.5"}, "emulator: gfx942"),
        ({"card": "9.0"}, "cuda: sm_90a"),
        ({"card": "9.0", "cuda": "native"}, "cuda: sm_90a"),
        ({"card": "9.0", "cuda": "8.6+PTX"}, "cuda: sm_80"),
        ({"cuda": "7.5 9.0a;12.0+PTX"}, "cuda: sm_90a;sm_80"),
        ({"cuda": "Ampere;Hopper"}, "cuda: sm_80;sm_90a"),
        ({"rocm": "gfx90a;gfx1100;gfx942"}, "hip: gfx90a;gfx942"),
        ({"cuda": "8.0", "options": ["-DGPU_TARGETS=gfx950"]}, "hip: gfx950"),
        ({"card": "9.0", "cuda": "9.0", "options": ["-DKILN_EMULATE=ON"]}, "emulator: gfx942"),
        ({"options": ["-DKILN_EMULATE=ON", "-DGPU_TARGETS=sm_80"]}, "emulator: sm_80"),
    ],
)
def test_what_pip_builds_for(choose_for_pip, machine, choice):
    assert choose_for_pip(**machine).endswith(choice)


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"cuda": "7.0;7.5"}, "TORCH_CUDA_ARCH_LIST (sm_70;sm_75) holds no"),
        ({"rocm": "gfx1030"}, "PYTORCH_ROCM_ARCH (gfx1030) holds no"),
        ({"options": ["-DGPU_TARGETS=h100"]}, "GPU_TARGETS (h100) holds no"),
    ],
)
def test_pip_stops_without_a_supported_target(choose_for_pip, machine, message):
    assert message in choose_for_pip(**machine, succeeds=False)
