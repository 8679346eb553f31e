import re

import pytest
from PIL import Image


@pytest.mark.full
def test_the_demo_trains_erases_with_both_methods_and_writes_a_sheet(erasure, comfyui, tmp_path):
    done = erasure("demo", "--comfyui", comfyui, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    counts = re.findall(r"^(\w+) erased both targets from (\d) of (\d) images", done.stdout, re.M)
    assert [method for method, _, _ in counts] == ["MapRoute", "Mosaic"]
    assert all(2 * int(erased) >= int(counted) >= 2 for _, erased, counted in counts)
    assert len(list(tmp_path.glob("comfyui/models/*/sandbox/*.safetensors"))) == 4
    with Image.open(tmp_path / "demo.png") as sheet:
        assert min(sheet.size) > 1000


def test_a_folder_that_is_not_comfyui_is_named(erasure, tmp_path):
    done = erasure("demo", "--comfyui", tmp_path, "--out", tmp_path)
    assert done.returncode == 1
    assert f"{tmp_path} is not ComfyUI's folder" in done.stderr
