# A facility on one host. docs/facility.md shows how to write the four secrets into .env.
name: coweave

x-coweave: &coweave
  build: .
  image: coweave:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Any other setting can go in this file.
  env_file: [{path: coweave.env, required: false}]
  environment: &settings
    COWEAVE_DATABASE_URL: postgresql://coweave:${POSTGRES_PASSWORD:?set it in .env}@database:5432/coweave
    COWEAVE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@broker:6379/0
    COWEAVE_STORAGE_URL: s3://coweave
    AWS_ENDPOINT_URL: http://store:8333
    AWS_ACCESS_KEY_ID: coweave
    AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?set it in .env}

x-long-running: &long-running
  restart: unless-stopped
  stop_grace_period: 40s
  logging: {driver: local}

x-needs: &needs
  migrate: {condition: service_completed_successfully}
  bucket: {condition: service_completed_successfully}
  broker: {condition: service_healthy}

services:
  api:
    <<: [*coweave, *long-running]
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports: ["${COWEAVE_PUBLISH:-127.0.0.1:8000}:8000"]
    depends_on: *needs
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=20)"]
      interval: 15s
      timeout: 25s
      start_period: 3m

  worker:
    <<: [*coweave, *long-running]
    command: [worker]
    depends_on: *needs
    healthcheck:
      test: [CMD, coweave, worker, --probe]
      interval: 60s
      timeout: 30s
      start_period: 3m

  migrate:
    <<: *coweave
    command: [migrate]
    environment:
      <<: *settings
      COWEAVE_API_KEY: ${COWEAVE_API_KEY:?set it in .env}
    depends_on:
      database: {condition: service_healthy}

  database:
    <<: *long-running
    image: postgres:17-bookworm
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: coweave
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that runs during the first set-up listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, coweave]
      interval: 5s
      start_period: 1m

  broker:
    <<: *long-running
    image: redis:7.2-bookworm
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["broker:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  store:
    <<: *long-running
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for a key, so the master, volume and filer ports stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -volume.preStopSeconds=1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: coweave
      AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?set it in .env}
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 2m

  bucket:
    image: chrislusf/seaweedfs:4.18
    network_mode: service:store
    entrypoint: [sh, -ec]
    command:
      - |
        shell() { echo "$$1" | weed shell -master=127.0.0.1:9333; }
        shell 'fs.configure -locationPrefix=/buckets/coweave/ -fsync -volumeGrowthCount=1 -apply'
        shell s3.bucket.list | grep -qw coweave || shell 's3.bucket.create -name coweave'
        shell s3.bucket.list | grep -w coweave
    depends_on:
      store: {condition: service_healthy}

volumes:
  database:
  broker:
  store:
