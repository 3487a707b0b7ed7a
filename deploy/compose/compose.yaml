# Three etcd members, PostgreSQL, two routers and two workers on one host. See docs/deploy.md.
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

x-fleet-environment: &fleet-environment
  SKILLWAY_ETCD: http://etcd-1:2379,http://etcd-2:2379,http://etcd-3:2379
  SKILLWAY_WORKER_TOKEN: ${WORKER_TOKEN:?set it in .env}

x-router: &router
  <<: *skillway
  command: [router, --listen, "0.0.0.0:7400", --config, /etc/skillway/router.toml]
  networks: [default, registry, store]
  # PostgreSQL then outlasts a drain. Routers do not wait for its health, since calls with no key need no store.
  depends_on: [etcd-1, etcd-2, etcd-3, postgres]
  environment:
    <<: *fleet-environment
    SKILLWAY_STORE: postgres://skillway@postgres:5432/skillway
    # In the URL, some characters would need percent-encoding.
    PGPASSWORD: ${STORE_PASSWORD:?set it in .env}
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
  networks: [default, registry]
  depends_on: [etcd-1, etcd-2, etcd-3]
  environment: *fleet-environment
  # /tmp is the user's home, where npx and uvx keep the programs that they run. Docker's default is noexec.
  tmpfs: ["/tmp:exec"]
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

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15-bookworm}
    restart: unless-stopped
    networks: [store]
    environment:
      POSTGRES_USER: skillway
      POSTGRES_DB: skillway
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?set it in .env}
      # The default, stated because the images of 18 and later would keep their data outside this volume.
      PGDATA: /var/lib/postgresql/data
    volumes: ["postgres:/var/lib/postgresql/data"]
    # Parallel queries can need more than Docker's 64 MB.
    shm_size: 256mb
    healthcheck:
      # Over TCP, because the server that sets up a new volume already answers on the Unix socket.
      test: [CMD, pg_isready, --dbname, "postgres://skillway@127.0.0.1:5432/skillway"]
      interval: 10s
      timeout: 5s
      start_period: 30s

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
  # Workers are not on it, so no skill's code can reach the stored calls.
  store:
    internal: true

volumes:
  etcd-1:
  etcd-2:
  etcd-3:
  postgres:
