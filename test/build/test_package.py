"""Each way to get Kiln gives a program that runs. The programs are built outside the checkout."""

import re
import shutil
import sys
import sysconfig

import pytest

ONE_KERNEL = "fmha_fwd_d32_fp16_batch_*_nlogits_nbias_nmask_nlse_ndropout_*"
SMALL_BUILD = {
    "GPU_TARGETS": "gfx942",
    "KILN_EMULATE": "ON",
    "KILN_GENERAL_INSTANCES": "OFF",
    "FMHA_FWD_ENABLE_APIS": "fwd",
    "FMHA_FWD_RECEIPT": "0",
    "FMHA_FWD_FILTER": ONE_KERNEL,
    "FMHA_BWD_FILTER": "*_d32_fp16_batch_*_nbias_*_nmask_ndropout_ndeterministic_*",
    "FLATMM_RECEIPT": "test",
    "FLATMM_FILTER": "flatmm_bf16xbf16_*",
    # Unoptimised and without symbols, it compiles soonest.
    "CMAKE_BUILD_TYPE": "Debug",
    "CMAKE_CXX_FLAGS_DEBUG": "",
    "CMAKE_CXX_VISIBILITY_PRESET": "hidden",  # Many projects' choice. The C ABI must survive it.
}
# As a wheel is compiled. With its folder in the source tree too, ccache serves it from an install.
LIKE_A_WHEEL = {**SMALL_BUILD, "CMAKE_CXX_COMPILER": "g++", "CMAKE_POSITION_INDEPENDENT_CODE": "ON"}
TWO_IN_FP16 = "o = 0x4000 ... 0x4000"


@pytest.fixture(scope="module")
def repository(root, run, tmp_path_factory):
    """The working tree, as a git repository of its own."""
    path = tmp_path_factory.mktemp("repository") / "kiln"
    shutil.copytree(root, path, ignore=shutil.ignore_patterns("build", ".*", "__pycache__"))
    git = ["git", "-C", path, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Kiln")
    return path


@pytest.fixture(scope="module")
def packages(build_folder, repository, run, tmp_path_factory):
    """An install that was moved, and an unpacked archive. What made them is gone."""
    home = tmp_path_factory.mktemp("packages")
    source = shutil.copytree(repository, home / "source")
    folder = build_folder(source / "build", source, **LIKE_A_WHEEL)
    folder.configure()
    relative = {"CCACHE_BASEDIR": str(source)}
    run("cmake", "--install", folder.path, "--prefix", home / "prefix", env=relative)
    run("cpack", "--config", folder.path / "CPackConfig.cmake")
    (archive,) = folder.path.glob("kiln-*-emulator-*.tar.gz")
    run("tar", "-C", home, "-xf", archive)
    shutil.rmtree(source)
    return {
        "install": (home / "prefix").rename(home / "moved prefix"),
        "archive": home / archive.name.removesuffix(".tar.gz"),
    }


@pytest.fixture
def pip(run, tmp_path):
    """Runs pip, with no network, in tmp_path/venv. That borrows the packages of this Python."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (site,) = tmp_path.glob("venv/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run_pip(command, *arguments):
        return run(
            *("env", "-u", "PYTHONPATH", f"TMPDIR={tmp_path}", f"CCACHE_BASEDIR={tmp_path}"),
            *(tmp_path / "venv/bin/python", "-m", "pip", command, *arguments),
            *("--no-index", "--no-deps", "--no-cache-dir", "--no-build-isolation"),
            "--config-settings=build-dir=build",
            *(f"--config-settings=cmake.define.{k}={v}" for k, v in LIKE_A_WHEEL.items()),
        )

    return run_pip


@pytest.fixture
def run_alone(run, tmp_path):
    """Runs a program with no compiler on its path, and no variable that leads to a checkout."""
    return lambda *command, **how: run("env", "-i", "-C", tmp_path, "PATH=/none", *command, **how)


def check_program(run_alone, program):
    assert "targets: gfx942 device: emulated gfx942" in run_alone(program, "info")
    assert "1 passed" in run_alone(program, "selftest", "fmha_fwd_*")
    assert "kiln: tÿpo: there is no such command" in run_alone(program, "tÿpo", succeeds=False)


@pytest.mark.parametrize("kind", ["install", "archive"])
def test_the_program_is_installed(packages, run_alone, kind):
    check_program(run_alone, packages[kind] / "bin/kiln")


def test_a_wheel_of_the_sdist(pip, repository, root, run, run_alone, tmp_path):
    make_sdist = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run("env", "-C", repository, sys.executable, "-c", make_sdist, tmp_path)
    (sdist,) = tmp_path.glob("kiln_kernels-*.tar.gz")
    pip("wheel", sdist, "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("kiln_kernels-*-py3-none-linux_*.whl")
    pip("install", wheel)

    programs = tmp_path / "venv/bin"
    check_program(run_alone, programs / "kiln")
    assert f"version: {wheel.name.split('-')[1]} " in run_alone(programs / "kiln", "info")
    client = shutil.copy(root / "test/build/application/attend.py", tmp_path)
    output = run_alone(programs / "python", client)
    (library,) = tmp_path.glob("venv/**/kiln_kernels/libkiln.so")
    assert output == f"{library} gave [2.0]"
    assert "PATH" not in run("readelf", "--dynamic", library)


def test_pip_installs_from_git(pip, repository, root, run_alone, tmp_path):
    pip("install", f"git+{repository.as_uri()}")
    check_program(run_alone, tmp_path / "venv/bin/kiln")

    def python_files(folder):
        return {path.relative_to(folder) for path in folder.glob("kiln_*/**/*.py")}

    (site,) = tmp_path.glob("venv/lib/python*/site-packages")
    assert python_files(site) == python_files(root / "python")


@pytest.mark.parametrize("language", ["CXX", "C"])
@pytest.mark.parametrize("kind", ["install", "archive"])
def test_find_package(application, packages, run, kind, language):
    application.configure(LANGUAGE=language, CMAKE_PREFIX_PATH=packages[kind])
    application.build("application")
    assert run(application.path / "application") == TWO_IN_FP16


def test_the_package_passes_on_its_settings_and_precedes_system_headers(application, packages):
    application.configure(CMAKE_PREFIX_PATH=packages["archive"])
    (command,) = application.compile_commands("attend.cpp")
    assert {
        f"-I{packages['archive']}/include/kiln/upstream",
        "-DCK_TILE_FMHA_FWD_FAST_EXP2=1",
        "-DCK_TILE_FMHA_FWD_SPLITKV_API=0",
    } <= set(command)


def test_the_shared_library_needs_no_other_package(application, packages):
    options = {"CMAKE_PREFIX_PATH": packages["archive"], "CMAKE_DISABLE_FIND_PACKAGE_Boost": "ON"}
    application.configure(LANGUAGE="C", **options)


def test_a_missing_component_is_named(application, packages):
    options = {"CMAKE_PREFIX_PATH": packages["archive"], "COMPONENTS": "kiln;typo"}
    output = application.configure(succeeds=False, **options)
    assert "This Kiln lacks typo. It has: tile_fmha_fwd_instances" in output


def test_fetch_content_and_add_subdirectory(application, repository, run, tmp_path):
    output = application.configure(KILN_URL=repository.as_uri(), **SMALL_BUILD)
    assert "tile_fmha_fwd_instances has 1 instance: under a minute to build" in output
    application.build("application")
    assert run(application.path / "application") == TWO_IN_FP16

    # The same files at the same paths, so that only the link is repeated.
    (application.path / "application").unlink()
    application.configure(KILN_URL="", KILN_FOLDER=application.path / "_deps/kiln-src")
    application.build("application")
    assert run(application.path / "application") == TWO_IN_FP16

    run("cmake", "--install", application.path, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_configuring_counts_the_instances_and_estimates_their_time(build_folder, tmp_path):
    folder = build_folder(tmp_path, GPU_TARGETS="gfx908;gfx90a;gfx942", FMHA_BWD_RECEIPT="test")
    line = r"fwd_instances has (\d+) instances: (?:about (\d+)|under a) minutes? to build on (\d+)"
    instances, minutes, cores = (int(n or 0) for n in re.search(line, folder.configure()).groups())
    assert instances == len(folder.blobs()) - 1
    # docs/amd.md measures 1.81 core-seconds an instance, and each of three chips compiles it.
    assert minutes == pytest.approx(3 * instances * 1.81 / 60 / cores, rel=0.2, abs=1)

    output = folder.configure(succeeds=False, KILN_INSTALL="kiln;typo")
    assert "KILN_INSTALL: unknown target 'typo'" in output
