# A demo consortium of three sites. docs/start/compose.md says how to use it.
name: skmeans-demo

x-container: &container
  build: .
  user: "10001"
  init: true
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Each site publishes one port, on the host's loopback only, for `skmeans console`.
x-site: &site
  <<: *container
  restart: unless-stopped
  depends_on:
    data:
      condition: service_completed_successfully
  healthcheck:
    test: ["CMD", "skmeans", "status"]
    interval: 5s
    timeout: 5s
    retries: 3
    start_period: 60s

services:
  # Stands in for the hospitals' own exports: it writes each site's table, and exits.
  data:
    <<: *container
    command: ["skmeans", "demo", "--write-data", "/srv/data"]
    network_mode: none
    volumes: ["p1-data:/srv/data/p1", "p2-data:/srv/data/p2", "p3-data:/srv/data/p3"]

  p1:
    <<: *site
    command: ["sh", "/srv/demo/start-site", "p1", "p1", "p2", "p3"]
    ports: ["127.0.0.1:8401:8401"]
    volumes: ["p1-site:/srv/site", "p1-data:/srv/data:ro", "cards:/srv/cards"]

  p2:
    <<: *site
    command: ["sh", "/srv/demo/start-site", "p2", "p1", "p2", "p3"]
    ports: ["127.0.0.1:8402:8402"]
    volumes: ["p2-site:/srv/site", "p2-data:/srv/data:ro", "cards:/srv/cards"]

  p3:
    <<: *site
    command: ["sh", "/srv/demo/start-site", "p3", "p1", "p2", "p3"]
    ports: ["127.0.0.1:8403:8403"]
    volumes: ["p3-site:/srv/site", "p3-data:/srv/data:ro", "cards:/srv/cards"]

volumes:
  cards:
  p1-site:
  p2-site:
  p3-site:
  p1-data:
  p2-data:
  p3-data:
