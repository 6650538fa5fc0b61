# Two daemons and their database, serving the example on ports 8420 and 8421. See docs/cluster.md.
#   export EDRID_API_KEY="$(openssl rand -hex 32)" POSTGRES_PASSWORD="$(openssl rand -hex 32)"
#   docker compose up --build --wait

x-node: &node
  build:
    context: .
    args:
      EXTRAS: postgres
  environment:
    EDRID_API_KEY: ${EDRID_API_KEY:?Set EDRID_API_KEY}
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    EDRI_PYDANTIC_AI_AUDIT: metadata
  configs:
    - source: edrid
      target: /app/config.toml
  depends_on:
    database:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 40s
  cap_drop: [ALL]

services:
  one:
    <<: *node
    ports: ["127.0.0.1:8420:8420"]
  two:
    <<: *node
    ports: ["127.0.0.1:8421:8420"]
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: edrid
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=edrid]
      interval: 2s
      retries: 30
    restart: unless-stopped

configs:
  # For your own application, mount its folder on /app in place of this.
  edrid:
    content: |
      [server]
      database = "postgresql://edrid@database/edrid"

      [agents.support]
      class = "shop.support:SupportAgent"
      model = "stand-in"
      idempotent = ["order_status"]

      [managers.orders]
      class = "shop.orders:Orders"

      [models.stand-in]
      class = "shop.stand_in:model"

volumes:
  database:
