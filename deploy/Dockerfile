# Build from the repository's root: docker build -f deploy/Dockerfile -t gpuplane .
# BASE may be any Debian image whose python3 is 3.11 or later and can make a venv.
ARG BASE=docker.io/library/python:3.11-slim

FROM $BASE AS build
COPY . /source
# Both secrets are optional, for a package index of your own.
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    python3 -m venv /opt/gpuplane \
 && /opt/gpuplane/bin/pip install --no-cache-dir --constraint /source/requirements.lock '/source[ec2]'

FROM $BASE
# Without REDIS_URL, `serve` runs a Redis of its own. Celery doesn't start without time zones.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends redis-server tzdata \
 && apt-get clean && rm -r /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/gpuplane gpuplane \
 && install -d -o gpuplane -g gpuplane -m 0700 /var/lib/gpuplane
COPY --from=build /opt/gpuplane /opt/gpuplane
ENV PATH=/opt/gpuplane/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    GPUPLANE_STATE_DIR=/var/lib/gpuplane \
    GPUPLANE_HEARTBEAT_DIR=/tmp/gpuplane-heartbeats \
    GPUPLANE_BIND=0.0.0.0:8000 \
    GPUPLANE_ADMISSION_BIND=0.0.0.0:8443
USER 10001:10001
EXPOSE 8000 8443
ENTRYPOINT ["gpuplane"]
CMD ["serve"]
