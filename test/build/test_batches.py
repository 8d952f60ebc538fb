"""Thousands of blobs build, and a small change to them recompiles little."""

import json

import pytest


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_thousands_of_blobs(build_folder, root, run, tmp_path, generator):
    # Names as long as the real ones: together they pass the limit of one command's argument.
    values = {f"blob{i}_{'x' * 170}_{('gfx9', 'gfx950')[i % 2]}": i for i in range(3000)}
    table = tmp_path / "values.json"
    table.write_text(json.dumps(values))
    folder = build_folder(tmp_path / "a b", root / "test/build/stand_in", generator, VALUES=table)
    folder.configure()

    def files_compiled():
        output = folder.build("sum")
        assert run(folder.path / "sum") == str(sum(values.values()))
        return output.count("Building CXX object")

    assert files_compiled() == 2 * 128 + 1
    batch_sizes = [path.read_text().count("\n") for path in folder.path.glob("*/batches/*.cpp")]
    assert max(batch_sizes) <= 32
    assert files_compiled() == 0

    changed, dropped, *_ = values
    values[changed] += 1000
    table.write_text(json.dumps(values))
    assert files_compiled() == 1

    del values[dropped]
    table.write_text(json.dumps(values))
    assert files_compiled() == 1
