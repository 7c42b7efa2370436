"""What is measured. Each takes a started contender and a scale, and gives figures by name."""

import json
import statistics
import subprocess
import sys
import time

import psutil
import psycopg
from contenders import wait_until
from load import submit_for

EMPTY = {"type": "bench.run", "args": {"kind": "empty"}}
LOAD_SECONDS = 4


def cpu_seconds(processes):
    """Return the user and system time of each process with its descendants, living or ended."""

    def of_tree(process):
        tree = [psutil.Process(process.pid), *process.children()]
        return sum(sum(one.cpu_times()[:4]) for one in tree if one.is_running())

    return {process.name: of_tree(process) for process in processes if process.alive}


class CpuMeter:
    def __init__(self, contender):
        self._processes = [*contender.processes.values(), *contender.servers.all]
        self._before = cpu_seconds(self._processes)

    def per_job(self, jobs):
        spent = {name: now - self._before[name] for name, now in cpu_seconds(self._processes).items()}
        return {f"{name} µs": 1e6 * seconds / jobs for name, seconds in spent.items()}


def warm_up(contender):
    contender.start_workers()
    accepted = len(submit_for(0.5, contender.port, contender.key, EMPTY, connections=4))
    wait_until(lambda: contender.finished() >= accepted)
    return accepted


def http_to_finished(contender, scale):
    before = warm_up(contender)
    meter, began = CpuMeter(contender), time.perf_counter()
    accepted = len(submit_for(LOAD_SECONDS * scale, contender.port, contender.key, EMPTY))
    wait_until(lambda: contender.finished() >= before + accepted)
    return {"jobs/s": accepted / (time.perf_counter() - began), **meter.per_job(accepted)}


def accepting(contender, scale):
    submit_for(0.5, contender.port, contender.key, EMPTY)
    meter, began = CpuMeter(contender), time.perf_counter()
    latencies = submit_for(LOAD_SECONDS * scale, contender.port, contender.key, EMPTY)
    rate = len(latencies) / (time.perf_counter() - began)
    return {
        "jobs/s": rate,
        "p99 ms": 1000 * statistics.quantiles(latencies, n=100)[-1],
        **meter.per_job(len(latencies)),
    }


def producing(contender, scale):
    """Measure a loop of `.delay()`, and the time to send a group of 10,000."""
    sizes = [str(int(size * scale)) for size in (2000, 10_000)]
    command = [sys.executable, "-m", "producer", contender.module, *sizes]
    return json.loads(subprocess.check_output(command, env=contender.env))


def rate_of_working(contender, jobs):
    """Measure jobs a second between the first and last tenth, leaving out start-up and the tail."""
    contender.start_workers()
    wait_until(lambda: contender.finished() >= jobs // 10)
    meter, began, before = CpuMeter(contender), time.perf_counter(), contender.finished()
    wait_until(lambda: contender.finished() >= jobs * 9 // 10)
    done, seconds = contender.finished() - before, time.perf_counter() - began
    return {"jobs/s": done / seconds, **meter.per_job(done)}


def draining(contender, scale, kind="empty"):
    jobs = int(contender.backlog * scale)
    contender.fill(kind, jobs)
    return rate_of_working(contender, jobs)


def waiting_on_io(contender, scale):
    return draining(contender, scale, "io")


def in_flight(contender, scale):
    """Measure a worker's memory with every slot taken, and the CPU time that keeping the leases takes."""
    jobs, seconds = contender.concurrency, 5 * scale
    contender.fill("stay", jobs)
    contender.start_workers()
    wait_until(lambda: contender.finished() >= jobs)
    worker = psutil.Process(contender.workers[0].pid)
    meter = CpuMeter(contender)
    time.sleep(seconds)
    return {"MiB": worker.memory_info().rss / 2**20, **meter.per_job(jobs * seconds)}


def submit_timed(contender, key=None, **options):
    """Submit one job, and give the seconds until it started."""
    waits = contender.folder / "waits"
    waits.write_text("")
    job = {"type": "bench.run", "args": {"kind": "timed", "sent_at": time.time()}, **options}
    submit_for(0, contender.port, key or contender.key, job, connections=1)
    time.sleep(0.03)  # Polling sooner would take a core from what is being measured.
    wait_until(lambda: waits.read_text().endswith("\n"))
    return float(waits.read_text())


def lone_job_ms(contender, scale):
    return 1000 * statistics.median(submit_timed(contender) for _ in range(int(100 * scale)))


def idle_latency(contender, scale):
    warm_up(contender)
    return {"ms": lone_job_ms(contender, scale)}


def under_an_old_snapshot(contender, scale):
    """Measure a lone job before and after 150,000 others, while another session holds a snapshot open."""
    before, jobs = warm_up(contender), int(150_000 * scale)
    ms_before = lone_job_ms(contender, scale)
    with psycopg.connect(contender.stack.database_url) as report:
        report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        report.execute("SELECT 1")
        began = time.perf_counter()
        contender.fill("empty", jobs)
        wait_until(lambda: contender.finished() >= before + jobs)
        rate = jobs / (time.perf_counter() - began)
        return {"ms": lone_job_ms(contender, scale), "ms before": ms_before, "jobs/s meanwhile": rate}


def overtaking(contender, scale):
    """Measure the longest wait of an urgent job, and of another tenant's, behind 20,000 jobs of 50 ms."""
    contender.fill("io", 20_000)
    contender.start_workers()
    wait_until(lambda: contender.finished() > 200)
    tries = range(max(1, int(4 * scale)))
    return {
        "urgent ms": 1000 * max(submit_timed(contender, priority=9) for _ in tries),
        "other tenant ms": 1000 * max(submit_timed(contender, tenant="other") for _ in tries),
    }


def sharing_with_a_client(contender, scale):
    """Measure a client's longest wait behind another's 20,000 jobs of 50 ms, spread over 1,000 tenants."""
    key = contender.key_of_another_client()
    contender.fill("io", 20_000, lambda number: {"tenant": f"tenant{number % 1000}"})
    contender.start_workers()
    wait_until(lambda: contender.finished() > 200)
    return {"ms": 1000 * max(submit_timed(contender, key) for _ in range(max(1, int(4 * scale))))}
