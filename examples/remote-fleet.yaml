# laneway apply examples/remote-fleet.yaml
providers:
  here:
    kind: command
    create: [./provider.sh, create]
    list: [./provider.sh, list]
    destroy: [./provider.sh, destroy]
    max: 4
    usd_per_minute: 0.01
budget: { day_sandbox_minutes: 600 }
