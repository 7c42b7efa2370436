"""An app that uses what ledger revision 0002 added. It runs unchanged on that release and on this one."""

import os
from pathlib import Path

from jobmesh import Jobmesh, current_job, durable

app = Jobmesh("shop")


def charge_card(order_id):
    with Path(os.environ["UPGRADE_CHARGES_FILE"]).open("a") as charges:
        charges.write(f"{order_id}\n")
    return f"pay_{order_id}"


@app.task(name="shop.echo")
def echo(value):
    current_job().emit(value)
    return value


@app.task(name="shop.fulfil", durable=True)
def fulfil(order_id):
    payment = durable.step("charge", charge_card, order_id)
    label = durable.run("label", echo.s("label"))
    return [payment, label, durable.wait_for_event("approval")]
