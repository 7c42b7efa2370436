"""A made-up shop's tasks, which take a while and sometimes fail."""

import logging
import random
import time

from jobmesh import Jobmesh, current_job

app = Jobmesh("billing")
app.conf.update(worker_pool="threads", worker_concurrency=8, task_routes={"search.*": {"queue": "search"}})

log = logging.getLogger(__name__)


class CardDeclined(Exception):
    pass


@app.task(name="billing.charge", autoretry_for=(TimeoutError,), max_retries=3, retry_backoff=2)
def charge(invoice_id: str, cents: int, trouble: float = 0):
    log.info("charging %s for %d cents", invoice_id, cents)
    time.sleep(random.uniform(0.2, 0.7))
    if random.random() < trouble:
        log.warning("the gateway has not answered")
        raise TimeoutError(f"the payment gateway did not answer for {invoice_id}")
    if cents % 197 == 0:
        raise CardDeclined(f"the card on {invoice_id} was declined: insufficient funds")
    return {"charged": invoice_id, "cents": cents}


@app.task(name="search.index")
def index(product: int, parts: int = 1):
    for part in range(parts):
        time.sleep(random.uniform(0.3, 0.9))
        if parts > 1:
            log.info("indexed part %d of %d", part + 1, parts)
            current_job().progress(100 * (part + 1) / parts)
    return {"indexed": product}
