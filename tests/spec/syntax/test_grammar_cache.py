import os
import subprocess
import sys


def check_at_once(cache, count=1):
    command = [sys.executable, "-m", "netc", "check", "zoo:lenet5"]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    running = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) for _ in range(count)]
    for process in running:
        assert process.communicate()[1].strip() == b"checked 1 net in 1 file: no problems"


def test_processes_fill_the_cache_at_once_and_a_damaged_one_is_rebuilt(tmp_path):
    check_at_once(tmp_path, 3)
    (tables,) = (tmp_path / "netc").iterdir()
    size = tables.stat().st_size
    os.truncate(tables, size // 2)
    check_at_once(tmp_path)
    assert tables.stat().st_size > 0.9 * size


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    check_at_once(tmp_path / "file")
