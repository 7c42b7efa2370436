"""A Flask app whose tasks run inside its app context. Only the class's name differs from Celery.

jobmesh dev --app flask_app:jobs
. .jobmesh/env && flask --app flask_app:web run
"""

from decimal import Decimal

from celery import Task, shared_task
from flask import Flask, abort, current_app, request

from jobmesh import Jobmesh


def create_app() -> Flask:
    web = Flask(__name__)
    web.config.update(
        TAX_RATE=Decimal("0.19"), JOBS={"task_default_queue": "quotes", "worker_concurrency": 1}
    )

    class InAppContext(Task):
        def __call__(self, *args: object, **kwargs: object) -> object:
            with web.app_context():
                return self.run(*args, **kwargs)

    jobs = web.extensions["jobs"] = Jobmesh(web.name, task_cls=InAppContext)
    jobs.config_from_object(web.config["JOBS"])
    jobs.set_default()

    @web.post("/quotes")
    def ask_for_quote() -> tuple[dict[str, str], int]:
        cents = request.form.getlist("cents")
        if not cents or not all(amount.isdecimal() for amount in cents):
            abort(422)
        return {"url": f"/quotes/{quote.delay(list(map(int, cents))).id}"}, 202

    @web.get("/quotes/<job_id>")
    def show_quote(job_id: str) -> dict[str, object]:
        result = jobs.AsyncResult(job_id)
        return {"state": result.state, "total": result.result if result.successful() else None}

    return web


@shared_task(name="quotes.total")
def quote(cents: list[int]) -> Decimal:
    return (Decimal(sum(cents)) / 100 * (1 + current_app.config["TAX_RATE"])).quantize(Decimal("0.01"))


web = create_app()
jobs = web.extensions["jobs"]
