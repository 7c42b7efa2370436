"""The three dashboards."""

from panels import dashboard, graph, number, queue_table

QUEUE = 'queue="$queue"'
FAILING = 'outcome=~"failed|retried|timed_out|lost"'
JUDGED = 'outcome!~"snoozed|released|cancelled"'
NOT_A_PROBE = 'route!~"/healthz|/readyz"'
RATE_MINUTES = 2

RED_AT_ZERO = {None: "red", 1: "green"}
ORANGE_FROM_ONE = {None: "green", 1: "orange"}
AGE = {None: "green", 300: "orange", 900: "red"}


def _select(metric: str, where: str) -> str:
    return f"jobmesh_{metric}{{{where}}}" if where else f"jobmesh_{metric}"


def gauge(metric: str, where: str = "") -> str:
    """By the maximum, because two dispatchers may both be reported for a moment as the lead changes."""
    return f"max by (queue) ({_select(metric, where)})"


def count(metric: str, by: str, where: str = "", minutes: int = 5, suffix: str = "total") -> str:
    """`increase` misses the increment that begins a series, so one born in the window counts in full."""
    counter = f"{_select(f'{metric}_{suffix}', where)}[{minutes}m]"
    born = f"last_over_time({_select(f'{metric}_created', where)}[{minutes}m]) > time() - {minutes * 60}"
    return f"sum by ({by}) (last_over_time({counter}) and ignoring (le) {born} or increase({counter}))"


def rate(metric: str, by: str, where: str = "") -> str:
    return f"{count(metric, by, where, RATE_MINUTES)} / {RATE_MINUTES * 60}"


def quantile(share: float, metric: str, by: str = "", where: str = "") -> str:
    buckets = count(metric, f"le, {by}" if by else "le", where, suffix="bucket")
    return f"histogram_quantile({share}, {buckets})"


def spread(metric: str, where: str) -> dict[str, str]:
    return {f"p{percent}": quantile(percent / 100, metric, where=where) for percent in (50, 95, 99)}


def or_zero(query: str, where: str = "") -> str:
    """A queue to which nothing has happened shows a zero, not "No data"."""
    return f"{query} or on (queue) 0 * {gauge('queue_depth', where)}"


OVERVIEW = [
    [
        number("Waiting", "Jobs that are due and have not started.", f"sum({gauge('queue_depth')})"),
        number("Running", "Jobs that workers hold now.", f"sum({gauge('jobs_running')})"),
        number("Dead", "Dead jobs that are kept.", f"sum({gauge('dead_jobs')})", steps=ORANGE_FROM_ONE),
        number(
            "Dispatchers",
            "One leads; the others stand by.",
            "count(jobmesh_dispatcher_leading) or vector(0)",
            steps=RED_AT_ZERO,
        ),
        *(
            number(
                name,
                "Whether any dispatcher can use it.",
                f"max(jobmesh_{metric})",
                steps=RED_AT_ZERO,
                words=("Down", "Up"),
            )
            for name, metric in (("PostgreSQL", "ledger_up"), ("RabbitMQ", "broker_up"))
        ),
    ],
    [
        queue_table(
            "Queues",
            "Each queue as it is now. Its name leads to its own dashboard.",
            {
                "Waiting": gauge("queue_depth"),
                "Oldest": gauge("oldest_job_age_seconds"),
                "Running": gauge("jobs_running"),
                "Slots": gauge("worker_slots"),
                "Workers": gauge("workers"),
                "Dead": gauge("dead_jobs"),
                "Paused": gauge("queue_paused"),
            },
            units={"Oldest": "s", "Paused": "bool_yes_no"},
        )
    ],
    [
        graph("Waiting", "Jobs that are due and have not started.", {"{{queue}}": gauge("queue_depth")}),
        graph(
            "Accepted",
            "Jobs that the API accepted, a second.",
            {"{{queue}}": or_zero(rate("jobs_submitted", "queue"))},
            "ops",
        ),
        graph(
            "Attempts", "Attempts that ended, a second.", {"{{outcome}}": rate("attempts", "outcome")}, "ops"
        ),
    ],
    [
        graph(
            "Wait, 95th percentile",
            "From due to started, over 5 minutes.",
            {"{{queue}}": quantile(0.95, "job_wait_seconds", "queue")},
            "s",
        ),
        graph(
            "Run time, 95th percentile",
            "From started to ended, over 5 minutes.",
            {"{{queue}}": quantile(0.95, "job_run_seconds", "queue")},
            "s",
        ),
    ],
    [
        graph(
            "API requests",
            "Answers a second, without probes.",
            {"{{status}}": rate("http_requests", "status", NOT_A_PROBE)},
            "reqps",
        ),
        graph(
            "Time to accept a job",
            "POST /v1/jobs, with any wait that the caller asked for.",
            spread("http_request_seconds", 'method="POST", route="/v1/jobs"'),
            "s",
        ),
    ],
]

ONE_QUEUE = [
    [
        number("Waiting", "Jobs that are due and have not started.", gauge("queue_depth", QUEUE)),
        number(
            "Oldest", "The longest wait of a due job.", gauge("oldest_job_age_seconds", QUEUE), "s", steps=AGE
        ),
        number("Running", "Jobs that workers hold now.", gauge("jobs_running", QUEUE)),
        number("Workers", "Workers that take this queue's jobs.", gauge("workers", QUEUE), steps=RED_AT_ZERO),
        number("Dead", "Dead jobs that are kept.", gauge("dead_jobs", QUEUE), steps=ORANGE_FROM_ONE),
        number(
            "State",
            "A paused queue accepts jobs and starts none.",
            gauge("queue_paused", QUEUE),
            steps=ORANGE_FROM_ONE,
            words=("Active", "Paused"),
        ),
    ],
    [
        graph(
            "Backlog",
            "The broker holds only the next few of the waiting jobs.",
            {"waiting": gauge("queue_depth", QUEUE), "in the broker": gauge("broker_messages", QUEUE)},
        ),
        graph(
            "Oldest job",
            "The longest wait of a due job.",
            {"age": gauge("oldest_job_age_seconds", QUEUE)},
            "s",
        ),
        graph(
            "Capacity",
            "Jobs that wait while slots are free are held by a pause, a rate limit or a concurrency key.",
            {
                "running": gauge("jobs_running", QUEUE),
                "slots": gauge("worker_slots", QUEUE),
                "consumers": gauge("broker_consumers", QUEUE),
            },
        ),
    ],
    [
        graph(
            "Accepted",
            "Jobs that the API accepted, a second.",
            {"{{type}}": or_zero(rate("jobs_submitted", "queue, type", QUEUE), QUEUE)},
            "ops",
        ),
        graph(
            "Attempts",
            "Attempts that ended, a second.",
            {"{{outcome}}": or_zero(rate("attempts", "queue, outcome", QUEUE), QUEUE)},
            "ops",
        ),
    ],
    [
        graph("Wait", "From due to started, over 5 minutes.", spread("job_wait_seconds", QUEUE), "s"),
        graph(
            "Run time, 95th percentile",
            "From started to ended, over 5 minutes.",
            {"{{type}}": quantile(0.95, "job_run_seconds", "type", QUEUE)},
            "s",
        ),
    ],
]

FAILURES = [
    [
        graph(
            "Dead jobs",
            "It falls as they are replayed, deleted or pruned.",
            {"{{queue}}": gauge("dead_jobs")},
        ),
        graph(
            "Dead letters in 5 minutes",
            "With the broker's reason. Messages that match no job count too.",
            {"{{queue}} {{reason}}": or_zero(count("dead_letters", "queue, reason"))},
        ),
    ],
    [
        graph(
            "Share of attempts that fail",
            "Over 5 minutes. An attempt that is retried has failed.",
            {
                "{{queue}}": or_zero(
                    f"{count('attempts', 'queue', FAILING)} / ({count('attempts', 'queue', JUDGED)} > 0)"
                )
            },
            "percentunit",
        ),
        graph(
            "Failed attempts in 5 minutes",
            "By type and outcome. The console groups dead jobs by their error.",
            {"{{queue}} {{type}} {{outcome}}": or_zero(count("attempts", "queue, type, outcome", FAILING))},
        ),
    ],
    [
        graph(
            "Lost attempts in 5 minutes",
            "A worker or its child died in mid-job, most often for lack of memory.",
            {"{{queue}}": or_zero(count("attempts", "queue", 'outcome="lost"'))},
        ),
        graph(
            "Published again in 5 minutes",
            "Jobs whose message the broker lost. They run as usual.",
            {"{{queue}}": or_zero(count("republished", "queue"))},
        ),
        graph(
            "API errors in 5 minutes",
            "A 4xx is the caller's fault, a 5xx is not.",
            {
                "{{status}} {{route}}": count(
                    "http_requests", "status, route", f'{NOT_A_PROBE}, status=~"[45].."'
                )
                + " or on () vector(0)"
            },
        ),
    ],
]

ALL = {
    "overview": dashboard("overview", "overview", OVERVIEW),
    "queue": dashboard("queue", "one queue", ONE_QUEUE, of_one_queue=True),
    "failures": dashboard("failures", "failures", FAILURES),
}
