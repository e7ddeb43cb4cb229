# A fleet file: give it to `laneway run --fleet`, or to `laneway apply`. `laneway schema --fleet` lists every field.
accounts:
  plan: { kind: subscription, group: models, max_used: 85 }
  team: { kind: api, group: models, concurrency: 2, budget: { day_usd: 20 } }
budget: { day_usd: 50, timezone: UTC }
pools:
  staging:
    - { id: s1, url: "http://localhost:5173" }
    - { id: s2, url: "http://localhost:5273" }
