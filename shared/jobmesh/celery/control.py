"""Implements `app.control`. What must outlast the workers goes to the ledger, and the rest is broadcast."""

from typing import Any, override

from celery.app import control
from celery.utils.functional import maybe_list

from jobmesh.celery.purge import purge


class Control(control.Control):
    """Celery's remote control, with revocations kept in the ledger."""

    app: Any

    @override
    def revoke(
        self, task_id: Any, destination: Any = None, terminate: bool = False, *_: Any, **__: Any
    ) -> None:
        """Cancel jobs. Running ones are stopped only with `terminate`."""
        self.app.gateway.cancel(list(map(str, maybe_list(task_id))), running=terminate)

    @override
    def terminate(self, task_id: Any, *_: Any, **__: Any) -> None:
        """Cancel jobs, running ones too."""
        self.revoke(task_id, terminate=True)

    @override
    def revoke_by_stamped_headers(
        self, headers: Any, destination: Any = None, terminate: bool = False, *_: Any, **__: Any
    ) -> None:
        """Cancel the jobs that have any of these stamps. Running ones are stopped only with `terminate`."""
        stamps = {name: list(maybe_list(values) or ()) for name, values in headers.items()}
        self.app.gateway.cancel_stamped(stamps, running=terminate)

    @override
    def purge(self, connection: Any = None) -> int:
        """Cancel the app's waiting jobs, and return how many there were."""
        return purge(self.app, self.app.job_queues())

    discard_all = purge
