from connectors.io.files import iter_files


def test_iter_files_skips_hidden_files_and_symlink_cycles(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.jpg", ".DS_Store", "._a.jpg", "sub/b.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "sub" / "cycle").symlink_to(tmp_path)
    assert list(iter_files(tmp_path)) == [tmp_path / "a.jpg", tmp_path / "sub" / "b.jpg"]
