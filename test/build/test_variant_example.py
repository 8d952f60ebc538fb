"""example/document_mask, built as the project of its own that it is."""

import shutil

import pytest


def test_the_mask_takes_under_40_lines(root):
    assert len((root / "example/document_mask/document_mask.hpp").read_text().splitlines()) < 40


def test_it_checks_itself_on_the_emulator(build_folder, root, run):
    folder = build_folder(root / "build/test-variant-emu", root / "example/document_mask")
    folder.configure(KILN_EMULATE="ON", GPU_TARGETS="sm_90a")
    folder.build("all")
    output = run(folder.path / "document_mask")
    assert "_qr_async_" in output
    assert output.split().count("y") == 4
    assert not list(folder.path.glob("kiln/instances/**/*.o"))


@pytest.mark.parametrize(
    ("options", "compiler", "no_card"),
    [
        ({"GPU_TARGETS": "sm_90a"}, "nvcc", "no NVIDIA GPU"),
        ({"GPU_TARGETS": "gfx942", "CMAKE_CXX_COMPILER": "clang++-22"}, "clang++-22", "no AMD GPU"),
    ],
    ids=["cuda", "hip"],
)
def test_it_builds_for_a_gpu(build_folder, root, run, options, compiler, no_card):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is missing")
    path = root / f"build/test-variant-{options['GPU_TARGETS']}"
    folder = build_folder(path, root / "example/document_mask")
    folder.configure(**options)
    folder.build("all")
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    assert no_card in run(path / "document_mask", succeeds=False, env=hidden)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("TYPE Mine", "needs TYPE and HEADER"),
        ("TYPE Mine HEADER mine.hpp HEAD_DIMS", "no value for HEAD_DIMS"),
        ("TYPE Mine HEADER mine.hpp GPU_TARGETS sm_80", "Kiln is built for gfx942"),
        ('TYPE "Mine()" HEADER mine.hpp', "--variant_type: 'Mine()' is not"),
    ],
)
def test_a_bad_call_names_its_fault(build_folder, root, tmp_path_factory, arguments, message):
    project = tmp_path_factory.getbasetemp() / "bad_variant"  # Shared: finding a compiler is slow.
    project.mkdir(exist_ok=True)
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(Bad CXX)\n"
        f'add_subdirectory("{root}" kiln)\nkiln_add_attention_variant(mine {arguments})\n'
    )
    folder = build_folder(project / "build", project, KILN_EMULATE="ON", GPU_TARGETS="gfx942")
    assert message in folder.configure(succeeds=False, FMHA_FWD_OPTDIM=32)
