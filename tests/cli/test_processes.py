"""What only a real process can show: start-up, pipes, terminals, signals and damaged files."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nearkin

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits or a pseudo-terminal")


def command(line, first=""):
    return [sys.executable, "-c", f"{first}\nfrom nearkin.cli import main\nmain()", *line.split()]


def finished(line, first="", **options):
    return subprocess.run(command(line, first), capture_output=True, timeout=200, **options)


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy", "polars", "rich", "numba"}),
        ("predict loans new.csv", {"sklearn", "matplotlib", "pandas"}),
    ],
)
def test_a_command_loads_only_what_it_needs(line, unwanted):
    done = finished(line, "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))")
    loaded = set(done.stderr.decode().split())
    assert (done.returncode, "typer" in loaded, loaded & unwanted) == (0, True, set())


def test_standard_input(cli):
    done = finished("predict loans -", input=Path("new.csv").read_bytes())
    assert done.stdout.decode() == cli("predict loans new.csv").out


@posix
def test_a_closed_pipe_ends_quietly():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(command("predict loans new.csv"), stdout=write, stderr=subprocess.PIPE, timeout=200)
    os.close(write)
    assert done.stderr == b""


@posix
@pytest.mark.parametrize("output", ["", "-o out.csv"])
def test_a_terminal_gets_a_progress_bar_and_no_control_codes_from_the_data(output):
    Path("t.csv").write_text("customer,income,home,since\nx\x1b]0;title\x07,1,rent,2020-01-01\n")
    screen, terminal = os.openpty()
    line = command(f"predict loans t.csv {output}")
    subprocess.run(
        line, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}, timeout=200, check=True
    )
    os.set_blocking(screen, False)
    shown = os.read(screen, 1 << 16)
    for end in screen, terminal:
        os.close(end)
    assert (b"Starting" if output else rb"x\x1b]0;title\x07") in shown
    assert b"\x07" not in shown


@posix
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_kill_in_the_middle_of_a_save_leaves_the_old_model(cli, folder, how):
    before = Path("loans").read_bytes()
    # The new file is written, and not yet in place, when it is flushed to the disk.
    trap = "import os, signal; signal.signal(2, signal.default_int_handler); "
    trap += f"os.fsync = lambda _: signal.raise_signal(signal.{how})"
    done = finished("remove loans 000037", trap)
    number = getattr(signal, how)
    assert done.returncode == (-number if how == "SIGKILL" else 128 + number)
    assert b"Traceback" not in done.stderr
    assert Path("loans").read_bytes() == before
    assert bool(list(folder.glob(".*"))) == (how == "SIGKILL")
    cli("remove loans 000037")
    assert not list(folder.glob(".*"))


@posix
def test_a_full_disk_leaves_the_old_model():
    before = Path("loans").read_bytes()
    done = finished(
        "remove loans 000037", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    )
    assert (done.returncode, done.stderr) == (2, b"Error: loans: File too large\n")
    assert Path("loans").read_bytes() == before


def test_adds_at_the_same_time_lose_nothing():
    header, *rows = Path("new.csv").read_text().splitlines(keepends=True)
    # Slow saves make sure that, without a lock, each would read the model before any had replaced it.
    slow = "import os, time; sync = os.fsync; os.fsync = lambda file: (time.sleep(0.3), sync(file))"
    for part in range(3):
        Path(f"{part}.csv").write_text(header + "".join(rows[part::3]))
    adds = [subprocess.Popen(command(f"add loans {part}.csv", slow)) for part in range(3)]
    assert [add.wait(200) for add in adds] == [0, 0, 0]
    assert nearkin.load("loans").n_rows_ == 260


def test_a_damaged_model_is_refused(cli):
    whole = Path("loans").read_bytes()
    for at in np.linspace(0, len(whole) - 1, 25).astype(int):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            Path("damaged").write_bytes(damaged)
            done = cli("predict damaged new.csv", status=2)
            assert (done.out, done.err[:14]) == ("", "Error: damaged")
