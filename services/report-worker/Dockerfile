# The worker of the queue reports.
# From the repository's root: docker build -f services/report-worker/Dockerfile -t jobmesh/report-worker .
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv tini tzdata fonts-noto-cjk fonts-noto-core \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp jobmesh \
    && install -d -o jobmesh -g jobmesh /var/lib/jobmesh

COPY . /usr/src/jobmesh
RUN python3 -m venv /opt/jobmesh \
    && /opt/jobmesh/bin/pip install --no-cache-dir --constraint /usr/src/jobmesh/constraints.txt '/usr/src/jobmesh[reports]' \
    && install /usr/src/jobmesh/deploy/images/entrypoint /opt/jobmesh/bin/ \
    && chmod -R a+rX /opt/jobmesh

ENV PATH=/opt/jobmesh/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 \
    JOBMESH_METRICS_HOST=0.0.0.0 JOBMESH_METRICS_PORT=9464
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["jobmesh", "worker", "reports"]
