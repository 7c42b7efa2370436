"""Times a loop of calls and one large group: `python -m producer MODULE CALLS GROUP_SIZE`."""

import json
import sys
import time
from importlib import import_module

from celery import group

task = import_module(sys.argv[1]).app.tasks["bench.run"]
calls, group_size = map(int, sys.argv[2:])
task.delay(kind="empty")

began = time.perf_counter()
for _ in range(calls):
    task.delay(kind="empty")
looped = time.perf_counter()
result = group(task.s(kind="empty") for _ in range(group_size)).delay()
print(json.dumps({"jobs/s": calls / (looped - began), "group ms": 1000 * (time.perf_counter() - looped)}))
