# docs/deploy.md says how to use this file. It holds no secret: the three that it needs come from .env.
x-fcaudit: &fcaudit
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  volumes: ["data:/data", "backups:/backups"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Running calls may finish. Keep this above the longest timeout_s of your tools.
  stop_grace_period: 90s
  # Every other setting in .env reaches fcaudit too.
  env_file: [{path: .env, required: false}]
  environment:
    FCAUDIT_SECRET_KEY: ${FCAUDIT_SECRET_KEY:?put one in .env, from openssl rand -hex 32}
    FCAUDIT_DATABASE_URL: postgresql://fcaudit:${POSTGRES_PASSWORD:?put one in .env, from openssl rand -hex 32}@postgres:5432/fcaudit
    FCAUDIT_REDIS_URL: redis://:${REDIS_PASSWORD:?put one in .env, from openssl rand -hex 32}@redis:6379/0
    FCAUDIT_TLS_PROXY: ${FCAUDIT_TLS_PROXY:-true}
    FCAUDIT_HEARTBEAT_FILE: /tmp/heartbeat
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-heartbeat: &heartbeat
  <<: *probe
  test: [CMD-SHELL, 'find "$$FCAUDIT_HEARTBEAT_FILE" -newermt "20 seconds ago" | grep -q .']

services:
  web:
    <<: *fcaudit
    command: [fcaudit, serve, --only, web, --bind, "0.0.0.0:8000"]
    # On loopback, for the TLS proxy of this machine.
    ports: ["${WEB_ADDRESS:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *probe
      # Not /healthz: a missing worker is no fault of this container.
      test: [CMD, python, -c, "from http.client import HTTPConnection as C; c = C('127.0.0.1:8000'); c.request('GET', '/livez'); assert c.getresponse().status == 200"]

  worker:
    <<: *fcaudit
    command: [fcaudit, serve, --only, worker]
    healthcheck: *heartbeat

  beat:
    <<: *fcaudit
    command: [fcaudit, serve, --only, scheduler]
    healthcheck: *heartbeat

  postgres:
    image: postgres:15
    restart: unless-stopped
    # Each fcaudit process takes up to 12.
    command: [postgres, -c, max_connections=300]
    shm_size: 256mb
    environment:
      POSTGRES_USER: fcaudit
      POSTGRES_DB: fcaudit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put one in .env, from openssl rand -hex 32}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *probe
      interval: 3s
      # Over TCP: while the image sets a new database up, a temporary server answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, fcaudit]

  redis:
    image: redis:7
    restart: unless-stopped
    # It carries ids only, and the database can replace every one of them, so nothing is saved.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?put one in .env, from openssl rand -hex 32}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put one in .env, from openssl rand -hex 32}
    healthcheck:
      <<: *probe
      interval: 3s
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]

volumes:
  backups:
  data:
  postgres:
