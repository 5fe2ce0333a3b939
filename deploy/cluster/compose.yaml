# Three nodes, Redis and nginx on one machine, at http://127.0.0.1:7330. In this folder:
#
#   printf 'GREENROOM_SECRET_KEY=%s\nREDIS_PASSWORD=%s\n' $(openssl rand -hex 32) $(openssl rand -hex 32) >.env
#   docker compose build && docker compose up --detach
name: greenroom

x-node: &node
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  environment:
    REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis:6379
    GREENROOM_SECRET_KEY: ${GREENROOM_SECRET_KEY:?}
  volumes: ["./greenroom.yaml:/etc/greenroom/greenroom.yaml:ro"]
  depends_on: [redis]
  # Longer than `timeouts.drain`.
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:7330/readyz').then((it) => process.exit(it.ok ? 0 : 1))"]
    interval: 5s

services:
  # nginx looks each name up only once, so a node that is replaced must keep its address.
  node1: {<<: *node, hostname: node1, networks: {default: {ipv4_address: 172.30.73.11}}}
  node2: {<<: *node, hostname: node2, networks: {default: {ipv4_address: 172.30.73.12}}}
  node3: {<<: *node, hostname: node3, networks: {default: {ipv4_address: 172.30.73.13}}}

  redis:
    image: redis:7
    restart: unless-stopped
    command: [--appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?}"]
    volumes: ["redis:/data"]

  nginx:
    image: nginx:stable
    restart: unless-stopped
    ports: ["127.0.0.1:7330:7330"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: [node1, node2, node3]

networks:
  default:
    ipam:
      config: [{subnet: 172.30.73.0/24, ip_range: 172.30.73.128/25}]

volumes:
  redis:
