# See docs/docker.md.
name: nightdesk

x-password: &password ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in docker/.env, for example from openssl rand -hex 24}

x-nightdesk: &nightdesk
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      WITH_BROWSER: ${WITH_BROWSER:-}
  restart: unless-stopped
  stop_grace_period: 25s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - path: nightdesk.env
      required: false
  environment:
    NIGHTDESK_DATABASE_URL: postgresql://nightdesk:${POSTGRES_PASSWORD}@postgres/nightdesk
    NIGHTDESK_TEMPORAL_ADDRESS: temporal:7233
    NIGHTDESK_TEMPORAL_NAMESPACE: nightdesk
  volumes:
    - data:/data

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.31.2
  restart: on-failure:5
  entrypoint: [/bin/sh, /setup.sh]
  volumes:
    - ./temporal-setup.sh:/setup.sh:ro

services:
  api:
    <<: *nightdesk
    command: [serve, --no-worker]
    ports:
      - ${API_LISTEN:-8080}:8080
    depends_on:
      postgres: {condition: service_healthy}
      temporal-namespace: {condition: service_completed_successfully}

  worker:
    <<: *nightdesk
    command: [worker]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      api: {condition: service_healthy}

  postgres:
    image: postgres:16
    restart: unless-stopped
    # Each of Temporal's four services has pools of its own.
    command: [postgres, -c, max_connections=400]
    shm_size: 256mb
    environment:
      POSTGRES_USER: nightdesk
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nightdesk]
      interval: 3s
      retries: 40

  temporal-schema:
    <<: *temporal-tools
    command: [schema]
    environment:
      SQL_PASSWORD: *password
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: nightdesk
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      # Fixed for good at the first start.
      NUM_HISTORY_SHARDS: ${TEMPORAL_SHARDS:-64}
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/nightdesk.yaml
    volumes:
      - ./temporal.yaml:/etc/temporal/config/dynamicconfig/nightdesk.yaml:ro
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      retries: 40
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    <<: *temporal-tools
    command: [namespace]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    # It has no authentication, so it starts only on request.
    profiles: [temporal-ui]
    image: temporalio/ui:2.53.0
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: nightdesk
    ports:
      - 127.0.0.1:8233:8080
    depends_on:
      temporal: {condition: service_healthy}

volumes:
  data:
  postgres:
