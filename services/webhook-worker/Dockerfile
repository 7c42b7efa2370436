# The worker of the queues webhooks and push.
# From the repository's root: docker build -f services/webhook-worker/Dockerfile -t jobmesh/webhook-worker .
ARG BASE=python:3.14-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp jobmesh \
    && install -d -o jobmesh -g jobmesh /var/lib/jobmesh

# The dependencies have a layer of their own, which a change to the code leaves alone.
COPY pyproject.toml constraints.txt /usr/src/jobmesh/
RUN cd /usr/src/jobmesh && touch README.md && python3 -m venv /opt/jobmesh \
    && /opt/jobmesh/bin/pip install --no-cache-dir --constraint constraints.txt '.[webhooks,redis]'

COPY . /usr/src/jobmesh/
RUN /opt/jobmesh/bin/pip install --no-cache-dir --no-deps --force-reinstall /usr/src/jobmesh \
    && install /usr/src/jobmesh/deploy/images/entrypoint /opt/jobmesh/bin/

ENV PATH=/opt/jobmesh/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin PYTHONUNBUFFERED=1 \
    JOBMESH_METRICS_HOST=:: JOBMESH_METRICS_PORT=9464
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["jobmesh", "worker", "webhooks"]
