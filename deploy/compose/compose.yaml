# Three etcd members, two routers and two workers on one host. See docs/deploy.md.
name: skillway

x-etcd: &etcd
  image: ${ETCD_IMAGE:-skillway-etcd}
  restart: unless-stopped
  networks: [registry]

x-etcd-environment: &etcd-environment
  ETCD_DATA_DIR: /data
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
  ETCD_INITIAL_CLUSTER: etcd-1=http://etcd-1:2380,etcd-2=http://etcd-2:2380,etcd-3=http://etcd-3:2380
  # Skillway needs no history, and without this history fills etcd's quota.
  ETCD_AUTO_COMPACTION_MODE: periodic
  ETCD_AUTO_COMPACTION_RETENTION: 1h

x-skillway: &skillway
  image: ${SKILLWAY_IMAGE:-skillway}
  restart: unless-stopped
  init: true
  # Longer than the drain.
  stop_grace_period: 45s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, registry]
  depends_on: [etcd-1, etcd-2, etcd-3]

x-fleet-environment: &fleet-environment
  SKILLWAY_ETCD: http://etcd-1:2379,http://etcd-2:2379,http://etcd-3:2379
  SKILLWAY_WORKER_TOKEN: ${WORKER_TOKEN:?set it in .env}

x-router: &router
  <<: *skillway
  command: [router, --listen, "0.0.0.0:7400", --config, /etc/skillway/router.toml]
  environment:
    <<: *fleet-environment
    ADMIN_KEY: ${ADMIN_KEY:?set it in .env}
    AGENT_KEY: ${AGENT_KEY:?set it in .env}
    METRICS_KEY: ${METRICS_KEY:?set it in .env}
  # The folder is mounted, since a mounted file would not follow an editor that replaces it.
  volumes: ["./config:/etc/skillway:ro"]
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:7400/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 30s

x-worker: &worker
  <<: *skillway
  environment: *fleet-environment
  volumes: ["${SKILLS_DIR:-../../examples/orders}:/skills:ro"]

services:
  etcd-1:
    <<: *etcd
    # One service builds each image, since builds of the same tag collide.
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: etcd }
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-1:2380
    volumes: ["etcd-1:/data"]
  etcd-2:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-2:2380
    volumes: ["etcd-2:/data"]
  etcd-3:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-3:2380
    volumes: ["etcd-3:/data"]

  router-1:
    <<: *router
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: skillway }
    ports: ["127.0.0.1:7400:7400"]
  router-2:
    <<: *router
    ports: ["127.0.0.1:7401:7400"]

  worker-1:
    <<: *worker
    command: [worker, /skills, --listen, "0.0.0.0:7500", --advertise, "worker-1:7500"]
  worker-2:
    <<: *worker
    command: [worker, /skills, --listen, "0.0.0.0:7500", --advertise, "worker-2:7500"]

networks:
  registry:
    internal: true

volumes:
  etcd-1:
  etcd-2:
  etcd-3:
