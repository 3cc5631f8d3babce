import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from elinfer import resources
from elinfer.errors import TooLargeError
from elinfer.program import batch, kernels
from elinfer.program.divergences import EL, Logit

MB = 10**6
VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": 500 * MB,
    "sys/fs/cgroup/job/memory.current": 400 * MB,
    "sys/fs/cgroup/job/memory.stat": f"anon 1\ninactive_file {60 * MB}\nactive_file {40 * MB}\n",
}
# Docker shows the host's name for the group, but mounts the group itself at the top.
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 500 * MB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 400 * MB,
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file {50 * MB}\ntotal_inactive_file {100 * MB}",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_memory_guard_obeys_a_container(files, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_SYSTEM_ROOT", tmp_path)
    resources.require_memory(26 * MB, 1, "a test", copies=1)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    resources.require_memory(24 * MB, 1, "a test", copies=1)
    with pytest.raises(TooLargeError, match=r"0\.2 GB of memory is free"):
        resources.require_memory(26 * MB, 1, "a test", copies=1)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("divergence", [EL, Logit(0.1, 5)])
def test_ctrl_c_ends_running_tasks_and_drops_the_rest(divergence, monkeypatch, request):
    # A job that a shell put in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    rows = np.random.default_rng(0).normal(size=(1, 50, 1))
    started, finished = [], []
    both_run, is_heard = threading.Barrier(2), threading.Event()

    def task(item):
        started.append(item)
        if item < 2 and both_run.wait(60) == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        is_heard.wait(60)
        finished.append(batch.solve_batch(rows, divergence))

    monkeypatch.setattr(resources, "thread_count", lambda: 2)
    with ThreadPoolExecutor(2) as pool:
        for idle in [pool.submit(both_run.wait, 60) for _ in range(2)]:  # Start both threads.
            idle.result()
        monkeypatch.setattr(resources, "_pool", lambda process: pool)
        with pytest.raises(KeyboardInterrupt):
            resources.thread_map(task, range(100))
        is_heard.set()
        assert resources.thread_map(abs, [-1, -2, -3]) == [1, 2, 3]
    assert (sorted(started), finished) == ([0, 1], [])


def test_a_long_batch_is_cut_into_short_compiled_calls(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(1, 20_000, 1))
    shifts, kernel, sizes = np.linspace(-0.1, 0.1, 100)[:, None], kernels.batch_kernel(), []

    def counted(*arguments):
        sizes.append(len(arguments[-1]))
        kernel(*arguments)

    alone = [batch.solve_batch(rows - shift, EL).statistics[0] for shift in shifts]
    monkeypatch.setattr(kernels, "batch_kernel", lambda: counted)
    np.testing.assert_allclose(batch.solve_batch(rows, EL, shifts=shifts).statistics, alone)
    assert sum(sizes) == 100 and max(sizes) * rows.size <= 2**19
