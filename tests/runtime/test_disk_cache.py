import os
import sys

from gpuml.runtime import disk_cache


def test_an_entry_is_found_only_under_its_own_key(tmp_path):
    disk_cache.write([tmp_path], "name", "one", b"1")
    disk_cache.write([tmp_path], "name", "two", b"2")
    found = [disk_cache.read([tmp_path], "name", key) for key in ("one", "two", "three")]
    assert found == [b"1", b"2", None]


def test_a_flipped_bit_or_another_entrys_content_is_a_miss(tmp_path):
    disk_cache.write([tmp_path], "a", "one", b"content")
    disk_cache.write([tmp_path], "b", "two", b"content")
    first, second = sorted(tmp_path.iterdir())
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-1] + b"u")
    assert disk_cache.read([tmp_path], "a", "one") is None
    assert disk_cache.read([tmp_path], "b", "two") is None


def test_a_folder_that_cannot_be_written_gives_way_to_the_next(tmp_path):
    (tmp_path / "file").touch()
    folders = [tmp_path / "file" / "below", tmp_path / "other"]
    disk_cache.write(folders, "name", "key", b"content")
    assert disk_cache.read(folders, "name", "key") == b"content"


def test_a_checkout_without_platformdirs_has_no_user_folder(monkeypatch):
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert disk_cache.user_folder() is None


def test_entries_unused_for_long_go_when_their_successor_comes(tmp_path):
    disk_cache.write([tmp_path], "name", "old", b"1")
    os.utime(next(tmp_path.iterdir()), (0, 0))
    disk_cache.write([tmp_path], "name", "new", b"2")
    assert disk_cache.read([tmp_path], "name", "old") is None
    assert disk_cache.read([tmp_path], "name", "new") == b"2"
