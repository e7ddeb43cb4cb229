# Each lane gets a sandbox of its own, from the fleet's provider.
remote: { max: 2 }
budget: { sandbox_minutes: 30 }
lanes:
  shard:
    place: remote
    matrix: { n: [1, 2, 3] }
    run: echo "shard ${{ n }} ran on $LANEWAY_WORKER"
