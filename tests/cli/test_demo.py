def test_a_folder_that_is_not_comfyui_is_named(erasure, tmp_path):
    done = erasure("demo", "--comfyui", tmp_path, "--out", tmp_path)
    assert done.returncode == 1
    assert f"{tmp_path} is not ComfyUI's folder" in done.stderr
