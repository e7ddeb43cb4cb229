# A fleet on one host. Set LANEWAY_TOKEN and LANEWAY_WORKER_TOKEN to secrets of your own, then:
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml exec -T coordinator-a laneway submit - --name hello --wait < examples/hello.yaml
# No port is published, and the traffic stays on Compose's own networks, so there is no TLS.
x-coordinator: &coordinator
  image: ${LANEWAY_IMAGE:-laneway}
  restart: unless-stopped
  depends_on: [etcd]
  networks: [fleet, store]
  volumes: [blobs:/var/lib/blobs]
  environment:
    LANEWAY_TOKEN: ${LANEWAY_TOKEN:?set it to a secret}
    LANEWAY_WORKER_TOKEN: ${LANEWAY_WORKER_TOKEN:?set it to a secret}
    LANEWAY_COORDINATOR: http://coordinator-a:7433,http://coordinator-b:7433
    LANEWAY_PLAINTEXT: "true"

services:
  etcd:
    image: ${LANEWAY_IMAGE:-laneway}
    restart: unless-stopped
    entrypoint: [etcd]
    command: --data-dir /var/lib/laneway/etcd --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://etcd:2379
    networks: [store]
    volumes: [etcd:/var/lib/laneway]
  coordinator-a:
    <<: *coordinator
    command: >-
      coordinator --listen 0.0.0.0:7433 --advertise http://coordinator-a:7433
      --etcd http://etcd:2379 --etcd-owned --blobs /var/lib/blobs
  coordinator-b:
    <<: *coordinator
    command: >-
      coordinator --listen 0.0.0.0:7433 --advertise http://coordinator-b:7433
      --etcd http://etcd:2379 --etcd-owned --blobs /var/lib/blobs
  worker:
    image: ${LANEWAY_IMAGE:-laneway}
    restart: unless-stopped
    command: worker
    # SIGTERM lets its lanes finish.
    stop_grace_period: 6h
    networks: [fleet]
    volumes: [worker:/var/lib/laneway]
    environment:
      LANEWAY_WORKER_TOKEN: ${LANEWAY_WORKER_TOKEN:?set it to a secret}
      LANEWAY_COORDINATOR: http://coordinator-a:7433,http://coordinator-b:7433
      LANEWAY_PLAINTEXT: "true"

networks:
  fleet: {}
  # Lanes cannot reach etcd.
  store: { internal: true }

volumes:
  blobs: {}
  etcd: {}
  worker: {}
