import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearkin import storage

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals, limits and modes")


def start(code, path):
    setup = "import sys, numpy as np; from nearkin import storage; path = sys.argv[1]\n"
    return subprocess.Popen([sys.executable, "-c", setup + code, path], stdout=subprocess.PIPE, text=True)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "counter.nearkin"
    storage.save(path, "Counter", {"count": 0})
    return path


def test_a_killed_save_leaves_the_old_file_and_the_next_save_clears_up(path):
    code = """
import time
def parts():
    yield np.ones(1 << 18)
    print("half way", flush=True)
    time.sleep(60)
storage.save(path, "Counter", {"count": 1, "rows": storage.Bulk(np.dtype(float), (1 << 19,), parts())})
"""
    with start(code, path) as saver:
        assert saver.stdout.readline() == "half way\n"
        saver.kill()
    assert saver.returncode == -signal.SIGKILL
    assert max(other.stat().st_size for other in path.parent.iterdir()) > 1 << 20
    assert storage.read(path).state == {"count": 0}
    storage.save(path, "Counter", {"count": 2})
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_file(path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    storage.save(path, "Counter", {"count": 1, "rows": np.ones(100_000)})
except OSError as error:
    print(error.filename)
"""
    assert start(code, path).communicate()[0].strip() == str(path)
    assert storage.read(path).state == {"count": 0}
    assert list(path.parent.iterdir()) == [path]


def test_processes_and_threads_lose_no_update(path):
    code = """
for _ in range(40):
    with storage.locked(path):
        storage.save(path, "Counter", {"count": storage.read(path).state["count"] + 1})
"""
    others = [start("print(flush=True)" + code, path) for _ in range(3)]
    for other in others:
        other.stdout.readline()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: exec(code, {"storage": storage, "path": path}), range(2)))
    for other in others:
        other.communicate()
    assert storage.read(path).state == {"count": 200}


def test_a_save_keeps_the_mode_and_follows_a_link(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    storage.save(link, "Counter", {"count": 1})
    assert link.is_symlink()
    assert storage.read(path).state == {"count": 1}
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No such folder.*nowhere"):
        storage.save(tmp_path / "nowhere" / "a.nearkin", "Counter", {"rows": np.ones(1)})
    with pytest.raises(OSError, match="Not a regular file"):
        storage.save(tmp_path, "Counter", {})
