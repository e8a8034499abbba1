# Runs a server and workers that share one Postgres. See docs/guides/service.md to start it.
name: abide

x-environment: &environment
  # The database is reachable only on the private network of these containers.
  ABIDE_STORE: postgres://abide@postgres/abide?sslmode=disable
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  ABIDE_MODEL: ${ABIDE_MODEL:-}
  # The domains and secrets that the project may request. An empty list allows nothing.
  ABIDE_ALLOW_DOMAINS: ${ABIDE_ALLOW_DOMAINS:-}
  ABIDE_ALLOW_SECRETS: ${ABIDE_ALLOW_SECRETS:-}

x-abide: &abide
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs:
    - /tmp
  volumes:
    - home:/var/lib/abide
    - ${PROJECT_DIR:?set PROJECT_DIR to a checkout that belongs to uid 1000}:/project
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true
    # Docker's default profiles stop bubblewrap from creating namespaces, mounts and its own /proc.
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: abide
      POSTGRES_DB: abide
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=abide]
      interval: 2s
      retries: 30

  server:
    <<: *abide
    command: [serve, --concurrency=0]
    environment:
      <<: *environment
      ABIDE_TOKEN: ${ABIDE_TOKEN:?set ABIDE_TOKEN}
    ports:
      - 127.0.0.1:7077:7077
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:7077/readyz"]
      interval: 10s

  worker:
    <<: *abide
    command: [worker]
    environment: *environment

volumes:
  home:
  postgres:
