# A whole installation on one machine, against the Stripe sandbox. See docs/deployment.md.
name: trueup

x-trueup: &trueup
  build: .
  # Written out rather than taken from the shell, so that a real key is never picked up by accident.
  environment:
    DATABASE_URL: postgresql://trueup:local-only@postgres:5432/trueup
    KAFKA_BOOTSTRAP_SERVERS: kafka:9092
    TRUEUP_CHANGES_TOPIC: trueup.changes
    STRIPE_API_BASE: http://sandbox:12111
    STRIPE_API_KEY: sk_test_sandbox
    STRIPE_WEBHOOK_SECRET: whsec_sandbox
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-timing: &timing
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 60s

x-service: &service
  <<: *trueup
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    <<: *timing
    test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9464/readyz')"]

x-worker: &worker
  <<: *service
  command: [worker]
  depends_on:
    kafka: { condition: service_healthy }
    sandbox: { condition: service_healthy }

services:
  postgres:
    image: postgres:17.6
    environment:
      POSTGRES_USER: trueup
      POSTGRES_PASSWORD: local-only
      POSTGRES_DB: trueup
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      <<: *timing
      # Over TCP, because the temporary server of a first start already answers on the socket.
      test: [CMD, pg_isready, -d, "postgresql://trueup@127.0.0.1:5432/trueup"]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "2"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      <<: *timing
      # Kafka's own tools would start a JVM for each check.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]

  migrate:
    <<: *trueup
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  plans:
    <<: *trueup
    command: [plans, apply, /etc/trueup/plans.toml]
    volumes: ["./trueup/plans.toml:/etc/trueup/plans.toml:ro"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  # The gateway faces the internet, so it gets a role that can only take events in. The role `support` is for the console.
  roles:
    image: postgres:17.6
    command: [psql, "postgresql://trueup:local-only@postgres:5432/trueup", -v, ON_ERROR_STOP=1, -f, /etc/trueup/roles.sql]
    volumes: ["./deploy/roles.sql:/etc/trueup/roles.sql:ro"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  # Stands in for an application, which would link each workspace as it creates the customer.
  link:
    <<: *trueup
    command:
      - import
      - --query
      - SELECT 'workspace-' || n AS workspace_id, 'cus_seed_' || n AS customer_id FROM generate_series(0, 4999) AS n
    depends_on:
      plans: { condition: service_completed_successfully }

  gateway:
    <<: *service
    command: [gateway]
    environment:
      DATABASE_URL: postgresql://trueup_gateway:local-only-gateway@postgres:5432/trueup
      KAFKA_BOOTSTRAP_SERVERS: kafka:9092
      STRIPE_WEBHOOK_SECRET: whsec_sandbox
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      kafka: { condition: service_healthy }
      roles: { condition: service_completed_successfully }
      link: { condition: service_completed_successfully }

  sandbox:
    <<: *service
    # With fewer customers or more traffic, the cancellations would count as a wave of downgrades and raise that alert.
    command: [sandbox, --port, "12111", --customers, "5000", --traffic, "0.2", --webhook-url, "http://gateway:8080/webhooks/stripe"]
    ports: ["127.0.0.1:12111:12111"]
    healthcheck:
      <<: *timing
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/12111"]
    depends_on:
      gateway: { condition: service_healthy }

  worker-1: *worker
  worker-2: *worker

  console:
    <<: *service
    command: [console]
    environment:
      # No role and no password: each person signs in with their own.
      DATABASE_URL: postgresql://postgres:5432/trueup
      STRIPE_API_BASE: http://sandbox:12111
      STRIPE_API_KEY: sk_test_sandbox
    ports: ["127.0.0.1:9465:9465"]
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9465/healthz')"]
    depends_on:
      roles: { condition: service_completed_successfully }
      sandbox: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./dashboards/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/trueup/dashboards/overview.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana:/etc/trueup/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: { condition: service_healthy }

volumes:
  postgres:
  kafka:
  prometheus:
  grafana:
