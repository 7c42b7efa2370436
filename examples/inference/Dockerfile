# From this folder: docker build --build-arg BASE=REGISTRY/jobmesh/email-worker:0.2.0 -t vision-worker:1.0.0 .
# Any image that has jobmesh installed will do as the base.
ARG BASE
FROM ${BASE}

USER root
WORKDIR /app
# On Linux, PyPI's PyTorch brings several GB of CUDA. Without a GPU, pass the address of PyTorch's index of CPU builds here.
ARG PIP_EXTRA_INDEX_URL
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt

# The weights go into the image, so that a pod starts without reaching the hub.
ENV HF_HOME=/app/models
COPY classifier.py .
RUN python classifier.py && chmod -R a+rX /app
ENV HF_HUB_OFFLINE=1

COPY --chown=10001:10001 vision.py .
USER 10001:10001
CMD ["jobmesh", "worker", "vision", "--app", "vision:app"]
