"""Runs dispatch passes on a real ledger, while the test plays the workers and sets the clock."""

from harness.ledger_driver import claim, finish
from jobmesh_dispatcher.dispatch_pass import DispatchPasses

_ENTRIES_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'jobmesh'::regnamespace AND relname LIKE 'jobs%'
"""


def ids(jobs):
    """Return the ids of dispatches or claimed jobs."""
    return [one.id for one in jobs]


class Leader:
    """Admits the jobs of the queues `q` and `r`. With a name, it is a dispatcher that takes queues over."""

    def __init__(self, conn, name=None):
        self.conn = conn
        self.passes = DispatchPasses(name)
        self.now = 0.0

    def admit(self, seconds_later=10):
        """Run passes until nothing more moves. By default the last claims are long forgotten."""
        dispatches = []
        self.passes.run(self.conn, (), self.now)
        self.now += seconds_later
        while (result := self.one_pass()).dispatches or result.moved or result.passed_over:
            dispatches += result.dispatches
        return dispatches

    def one_pass(self):
        """Run a single pass, and return its result."""
        return self.passes.run(self.conn, {"q", "r"}, self.now)

    def measure_pass(self):
        """Run a single pass, and return the ids that it admitted and how many index entries it read."""
        self.conn.execute("SELECT pg_stat_force_next_flush()")
        with self.conn.transaction():
            admitted = [one.id for one in self.one_pass().dispatches]
            return admitted, self.conn.execute(_ENTRIES_READ).fetchone()[0]

    def run_through(self, at_most=10_000, seconds_apart=10):
        """Run jobs as they are admitted, and give them in that order."""
        ran = []
        while len(ran) < at_most and (started := claim(self.conn, self.admit(seconds_apart))):
            for job in started:
                finish(self.conn, job)
            ran += started
        return ran
