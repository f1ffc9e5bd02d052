# Two stateless replicas on PostgreSQL, behind a load balancer that knows nothing of conversations.
#
#   export TURNSTORE_OPERATOR_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose up --build
#
# PostgreSQL keeps its first password, so keep both values in .env.
name: turnstore

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: turnstore
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, turnstore]
      interval: 2s
      retries: 30
    restart: unless-stopped

  turnstore:
    build: .
    deploy:
      replicas: 2
    environment:
      TURNSTORE_STORE: postgres://turnstore@postgres/turnstore
      PGPASSWORD: ${POSTGRES_PASSWORD}
      TURNSTORE_OPERATOR_TOKEN: ${TURNSTORE_OPERATOR_TOKEN:?see the top of compose.yaml}
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 30s
    restart: unless-stopped

  balancer:
    image: haproxy:3.0
    configs:
      - source: haproxy
        target: /usr/local/etc/haproxy/haproxy.cfg
    ports:
      - 127.0.0.1:7420:7420
      - 127.0.0.1:7421:7421
    depends_on:
      - turnstore
    restart: unless-stopped

configs:
  haproxy:
    content: |
      resolvers docker
        parse-resolv-conf
      defaults
        mode tcp
        balance roundrobin
        option redispatch
        option httpchk GET /healthz
        timeout connect 2s
        timeout client 1h
        timeout server 1h
        default-server check port 7420 inter 1s resolvers docker init-addr none
      listen connect
        bind :7420
        server-template replica 8 turnstore:7420
      listen grpc
        bind :7421
        server-template replica 8 turnstore:7421

volumes:
  postgres:
