# gpuplane with PostgreSQL and Redis on one Docker host. docs/operations.md says what to put in .env.
name: gpuplane

x-gpuplane: &gpuplane
  image: gpuplane
  pull_policy: never
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["state:/var/lib/gpuplane"]
  healthcheck: &healthcheck
    test: [CMD, python, -m, controlplane.probe]
    interval: 10s
    timeout: 10s
    start_period: 10m
  env_file: [{path: .env, required: false}]
  environment:
    DATABASE_URL: postgresql://gpuplane:${POSTGRES_PASSWORD:?set it to a long random word}@postgresql/gpuplane
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it to a long random word}@redis/0
    GPUPLANE_ADMISSION_URL: ${GPUPLANE_ADMISSION_URL:?set it to where API servers reach this host's port 8443}
  depends_on:
    init: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  # Makes the secrets on the first run, and migrates on every run.
  init:
    <<: *gpuplane
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [init]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgresql: {condition: service_healthy}

  web:
    <<: *gpuplane
    command: [web]
    deploy: {replicas: 2}
    healthcheck:
      <<: *healthcheck
      test:
        - CMD-SHELL
        - >-
          python -m controlplane.probe &&
          python -c "import urllib.request as r; r.urlopen('http://localhost:8000/readyz', timeout=5)"

  watch:
    <<: *gpuplane
    command: [watch]

  beat:
    <<: *gpuplane
    command: [beat]

  placement:
    <<: *gpuplane
    command: [worker, --queue, placement]
    deploy: {replicas: 2}

  worker:
    <<: *gpuplane
    command: [worker, --queue, default]
    deploy: {replicas: 2}

  balancer:
    image: haproxy:lts-alpine
    restart: unless-stopped
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports:
      - 127.0.0.1:8000:8000
      - ${ADMISSION_ADDRESS:-127.0.0.1}:8443:8443

  postgresql:
    image: postgres:18-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: gpuplane
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgresql:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gpuplane]
      interval: 2s
      retries: 60

  # It carries only nudges, so nothing is saved.
  redis:
    image: redis:8-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]

volumes:
  state:
  postgresql:
