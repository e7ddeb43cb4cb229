accounts:
  made-up-max-1: { kind: subscription, group: agents, lane_share: 12 }
  made-up-max-2: { kind: subscription, group: agents, lane_share: 12 }
  made-up-api: { kind: api, group: agents, concurrency: 2, budget: { day_usd: 25 } }
  made-up-login: { kind: subscription, agent: claude }
budget: { day_usd: 40 }
