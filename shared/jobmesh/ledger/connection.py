"""Opens connections to the ledger that give up in bounded time, whatever the server or the network does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import fields
from functools import cache, wraps
from typing import Any, Concatenate, Self

import psycopg
from psycopg.abc import PQGen
from psycopg.rows import TupleRow
from psycopg.types.json import set_json_loads
from psycopg_pool import ConnectionPool
from pydantic_core import SchemaSerializer, core_schema, to_json

from jobmesh.errors import LedgerUnavailable, Misconfigured
from jobmesh.ledger import poolers, stored_json

CONNECT_SECONDS = 3
REPLY_SECONDS = 20.0
POOL_WAIT_SECONDS = 3.0
DEADLOCK_TRIES = 3

NEEDS_MIGRATION = "the ledger lacks tables or columns that this release needs: run `jobmesh migrate`"

# The jobs table swings between empty and huge faster than it is analysed, so every statement is held to
# the index it was written for. Plain index scans also mark dead entries as they pass, which keeps the
# heads of the partial indexes short between vacuums. Two habits finish the job:
# - A join to a batch is written `j.id = ANY (ARRAY[batch.id])`. With plain equality, a plan made while
#   the table was empty walks the whole primary key instead.
# - A statement that finds rows by id tests `state`, never a partial index's predicate.
SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "timezone": "UTC",
    "default_transaction_isolation": "read committed",
    "statement_timeout": "15s",
    "idle_in_transaction_session_timeout": "10s",
}

# A commit is flushed before it is acknowledged, whatever the server, the database or the role asks for. Any
# other level stays as it is. For a session it is set even so, or a reload of the server could turn it off.
DURABLE = """
    SELECT set_config('synchronous_commit',
                      replace(current_setting('synchronous_commit'), 'off', 'on'), {local})
"""


class Connection(psycopg.Connection[TupleRow]):
    """A connection that closes itself when a reply is overdue.

    A frozen server keeps its socket open, so TCP alone would never notice.

    Behind a pooler in transaction mode, each transaction may get another session, which others use too. Then
    every statement runs in a transaction that sets what Jobmesh needs, and nothing is prepared.
    """

    shares_session = False
    _transaction_settings: Mapping[str, str] = SETTINGS

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        """Run the block in a transaction, or in a savepoint if one is open."""
        needs_settings = self.shares_session and _is_idle(self)
        with super().transaction(savepoint_name, force_rollback) as transaction:
            if needs_settings:
                self.execute(_set_statement(self._transaction_settings, local=True))
            yield transaction

    @contextmanager
    def setting(self, name: str, value: str) -> Iterator[None]:
        """Change one of PostgreSQL's settings for the block. Use it outside of a transaction."""
        before = self._transaction_settings
        self._transaction_settings = {**before, name: value}
        if not self.shares_session:
            self.execute(f"SET {name} = '{value}'", prepare=False)
        try:
            yield
        finally:
            self._transaction_settings = before
            if not (self.shares_session or self.closed):
                self.execute(f"RESET {name}", prepare=False)

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Wait for the server's reply, for at most `REPLY_SECONDS` unless a timeout is given."""
        try:
            return super().wait(gen, interval, REPLY_SECONDS if timeout is None else timeout)
        except psycopg.errors._WaitTimeout:
            if timeout is not None:
                raise
            reason = f"no reply within {REPLY_SECONDS:g} seconds"
        except psycopg.InternalError as error:
            if error.sqlstate:
                raise
            # psycopg expects one answer to BEGIN or COMMIT. An ending server and its pooler each send one.
            reason = "the server ended the session"
        self.pgconn.finish()
        raise psycopg.OperationalError(reason)


class _SharedSessionCursor(psycopg.Cursor[Any]):
    """Runs a statement that is not in a transaction in one of its own, so that the settings apply to it."""

    def execute(self, *args: Any, **kwargs: Any) -> Self:
        with self._transaction():
            return super().execute(*args, **kwargs)

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with self._transaction():
            yield from super().stream(*args, **kwargs)

    def _transaction(self) -> AbstractContextManager[object]:
        return self.connection.transaction() if _is_idle(self.connection) else nullcontext()


def _is_idle(conn: psycopg.BaseConnection[Any]) -> bool:
    return conn.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE


def _set_statement(settings: Mapping[str, str], *, local: bool) -> str:
    statements = [f"SET {'LOCAL' * local} {name} = '{value}'" for name, value in settings.items()]
    return "; ".join([*statements, DURABLE.format(local=local)])


class _WritableConnection(Connection):
    """Closes itself when its server turns out to be read-only, so that the next one may find the primary."""

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        with suppress(psycopg.errors.ReadOnlySqlTransaction):
            result = super().wait(gen, interval, timeout)
            # The server announces this setting with any reply, so a session that only reads finds out too.
            if self.pgconn.parameter_status(b"default_transaction_read_only") != b"on":
                return result
        self.pgconn.finish()
        raise psycopg.OperationalError("the session is read-only")


OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "connect_timeout": CONNECT_SECONDS,
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",
    "fallback_application_name": "jobmesh",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "prepare_threshold": 1,
}


def _configure(conn: Connection) -> None:
    set_json_loads(stored_json.loads, conn)
    if poolers.shares_sessions(conn):
        conn.shares_session, conn.cursor_factory, conn.prepare_threshold = True, _SharedSessionCursor, None
        conn.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    else:
        conn.execute(_set_statement(SETTINGS, local=False), prepare=False)


@contextmanager
def outages() -> Iterator[None]:
    """Turn the driver's ways of saying "not now" into `LedgerUnavailable`."""
    try:
        yield
    except (
        psycopg.errors.UndefinedTable,
        psycopg.errors.UndefinedColumn,
        psycopg.errors.InvalidSchemaName,
    ) as error:
        raise LedgerUnavailable(NEEDS_MIGRATION) from error
    except (
        psycopg.OperationalError,
        psycopg.errors.ReadOnlySqlTransaction,  # On a borrowed session.
        psycopg.errors.IdleInTransactionSessionTimeout,
    ) as error:
        # Only the first line: the rest may quote a statement's parameters.
        reason = str(error).partition("\n")[0]
        raise LedgerUnavailable(f"the ledger is unavailable: {reason}") from error


def connect(url: str) -> Connection:
    """Open a connection outside the pool."""
    with outages():
        conn = _WritableConnection.connect(url, **OPTIONS)
        _configure(conn)
        return conn


def connect_direct(url: str) -> Connection:
    """Open a connection that has a session to itself, for listening or for holding a lock."""
    conn = connect(url)
    if conn.shares_session:
        conn.close()
        raise Misconfigured(poolers.NEEDS_DIRECT_URL)
    return conn


def check_direct(url: str) -> None:
    """Raise `Misconfigured` if a URL leads to a pooler. An outage is no reason not to start."""
    with suppress(LedgerUnavailable):
        connect_direct(url).close()


def connect_for_loop(url: str, *, direct: bool = False) -> Connection:
    """Open a connection that reuses query plans, for a loop that repeats a few statements.

    Planning each run would cost more than running it.
    """
    conn = connect_direct(url) if direct else connect(url)
    if not conn.shares_session:
        with outages():
            conn.execute("SET plan_cache_mode = force_generic_plan")
    return conn


@contextmanager
def borrow(theirs: psycopg.BaseConnection[Any]) -> Iterator[Connection]:
    """Use someone else's session, sync or async, inside its transaction, and make that transaction durable.

    The session's other settings stay as they are, and an error undoes only what was done here.
    """
    session = theirs.pgconn
    handlers = session.notice_handler, session.notify_handler
    conn = Connection(session)
    session.notice_handler, session.notify_handler = handlers
    # With a `_pool`, psycopg does not warn that it was never closed.
    vars(conn).update(_autocommit=theirs.autocommit, _pool=None)
    conn.prepare_threshold = None
    set_json_loads(stored_json.loads, conn)
    if not theirs.autocommit and _is_idle(theirs):
        conn.isolation_level, conn.read_only = theirs.isolation_level, theirs.read_only
        conn.execute("SELECT")  # Begins the transaction, which `transaction()` would also commit.
    with conn.transaction():
        conn.execute(DURABLE.format(local=True))
        yield conn


def json_text(rows: object) -> str:
    """Encode a value as JSON text, to pass it as one parameter.

    Rows passed this way to `json_to_recordset` cost far less than an array for each column.
    """
    return to_json(rows).decode()


def json_rows(rows: Sequence[Any]) -> bytes:
    """Encode dataclasses of one class without their null fields, which PostgreSQL would have to parse."""
    if not rows:
        return b"[]"
    kind: type = type(rows[0])
    return _serializer(kind).to_json(rows, exclude_none=True)


@cache
def _serializer(kind: type) -> SchemaSerializer:
    names = [field.name for field in fields(kind)]
    members = [core_schema.dataclass_field(name, core_schema.any_schema()) for name in names]
    row = core_schema.dataclass_args_schema(kind.__name__, members)
    return SchemaSerializer(
        core_schema.list_schema(core_schema.dataclass_schema(kind, row, names, slots=True))
    )


def transact[T](conn: Connection, work: Callable[[], T]) -> T:
    """Run `work` in one transaction, and again if PostgreSQL undoes it to end a deadlock."""
    for _ in range(DEADLOCK_TRIES - 1):
        try:
            with conn.transaction():
                return work()
        except psycopg.errors.DeadlockDetected:
            continue
    with conn.transaction():
        return work()


def transactional[**P, T](
    work: Callable[Concatenate[Connection, P], T],
) -> Callable[Concatenate[Connection, P], T]:
    """Make a function, whose first argument is a connection, run under `transact`."""

    @wraps(work)
    def run(conn: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return transact(conn, lambda: work(conn, *args, **kwargs))

    return run


class Ledger:
    """A pool of connections, which opens at its first use and recovers from an outage by itself."""

    def __init__(self, url: str, size: int = 4) -> None:
        self.url = url
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            url,
            connection_class=_WritableConnection,
            kwargs=OPTIONS,
            configure=_configure,
            min_size=0,
            max_size=size,
            max_idle=60,
            num_workers=1,
            timeout=POOL_WAIT_SECONDS,
            # The pool's own backoff doubles without a cap. Giving up early lets the next caller try afresh.
            reconnect_timeout=1,
            open=False,
        )

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Lend a connection from the pool. Raises `LedgerUnavailable` during an outage."""
        self._pool.open()
        with outages():
            conn = self._pool.getconn()
            try:
                yield conn
            finally:
                broken = conn.closed
                self._pool.putconn(conn)
                if broken:  # After a restart or a failover the others would each fail one caller too.
                    self._pool.drain()

    def close(self) -> None:
        """Close the pool's connections."""
        self._pool.close(timeout=1)
