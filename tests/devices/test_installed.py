from gpuco.devices.installed import InstalledLibrary


def test_an_upgrade_on_disk_is_noticed_while_the_old_library_stays_loaded(tmp_path):
    link = tmp_path / "libnvidia-ml.so.1"
    link.symlink_to("libnvidia-ml.so.550.54.14")
    (tmp_path / "maps").write_text(f"7f00-7f10 r-xp 00000000 08:01 42   {tmp_path}/libnvidia-ml.so.550.54.14\n")
    library = InstalledLibrary(tmp_path / "maps")
    assert not library.was_replaced()
    link.unlink()
    link.symlink_to("libnvidia-ml.so.560.28.03")
    assert library.was_replaced()
