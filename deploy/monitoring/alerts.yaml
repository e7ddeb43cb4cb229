# Prometheus alert rules. They assume one fleet for each `job`.
groups:
  - name: laneway
    rules:
      - alert: LanewayHasNoLeader
        expr: sum by (job) (laneway_leader) < 1 or absent(laneway_leader)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No coordinator leads, so nothing starts and running lanes are frozen. Look at etcd and the coordinators' logs.
      - alert: LanewayStoreIsFull
        expr: laneway_store_full == 1
        labels: { severity: critical }
        annotations:
          summary: The store takes no writes, so nothing new starts. Free space, or raise etcd's quota.
      - alert: LanewayFailsOverOften
        expr: sum by (job) (increase(laneway_failovers_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: The lead has changed more than three times in 15 minutes.
      - alert: LanewayCommitsAreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(laneway_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One commit in a hundred takes over 250 ms. Look at the store's disk.
      - alert: LanewayLanesHaveNoWorker
        expr: sum by (job) (laneway_lanes_waiting{reason=~"no_worker|no_agent|worker_lost"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Lanes wait for a worker that is not there. `laneway status` says which.
      - alert: LanewayLanesAreParked
        expr: sum by (job, reason) (laneway_lanes_parked{reason!="paused"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Lanes are parked ({{ $labels.reason }}), and need a person's word.
      - alert: LanewayAccountIsOut
        expr: laneway_account_out == 1
        labels: { severity: warning }
        annotations:
          summary: The account {{ $labels.account }} has no credit or a bad credential. Mend that, then run `laneway holds clear`.
      - alert: LanewayCapIsNear
        expr: laneway_spent_dollars / (laneway_cap_dollars > 0) > 0.9
        labels: { severity: info }
        annotations:
          summary: Over 90% of today's cap is spent ({{ $labels.scope }} {{ $labels.name }}).
