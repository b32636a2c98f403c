# Build from the repository's root: docker build -f deploy/Dockerfile -t gpuplane .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/gpuplane \
 && /opt/gpuplane/bin/pip install --no-cache-dir --constraint /source/requirements.lock '/source[ec2]'

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/gpuplane gpuplane \
 && install -d -o gpuplane -g gpuplane -m 0700 /var/lib/gpuplane
COPY --from=build /opt/gpuplane /opt/gpuplane
ENV PATH=/opt/gpuplane/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    GPUPLANE_STATE_DIR=/var/lib/gpuplane \
    GPUPLANE_BIND=0.0.0.0:8000 \
    GPUPLANE_ADMISSION_BIND=0.0.0.0:8443
USER 10001:10001
EXPOSE 8000 8443
ENTRYPOINT ["gpuplane"]
CMD ["serve"]
