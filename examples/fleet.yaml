# A fleet file: give it to `laneway run --fleet`, or to `laneway apply`. `laneway schema --fleet` lists every field.
accounts:
  trial: { kind: api, group: keys }
  team: { kind: api, group: keys, concurrency: 2, budget: { day_usd: 20 } }
  plan: { kind: subscription, max_used: 85 }
budget: { day_usd: 50, timezone: UTC }
pools:
  staging:
    - { id: s1, url: "http://localhost:5173" }
    - { id: s2, url: "http://localhost:5273" }
