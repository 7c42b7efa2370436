from jobmesh import Jobmesh

app = Jobmesh("billing")


@app.task(name="billing.total")
def total(cents: list[int]) -> dict[str, int]:
    return {"total_cents": sum(cents)}
