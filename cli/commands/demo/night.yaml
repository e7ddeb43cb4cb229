name: night
owner: demo
budget: { usd: 20 }
repo: shop.git
defaults:
  land: merge
  verify: sh test.sh
  account: agents
  cost: { estimate: 1 }
lanes:
  schema: { title: Add the refunds table, run: made-up-agent 7 }
  logger: { title: Write the new logger, run: made-up-agent 5 }
  lint:
    title: Turn on the stricter lints
    run: until [ -e "$DEMO/upgrade-has-begun" ]; do sleep 0.1; done; made-up-agent 9
  flaky-test: { title: Mend the checkout test, run: made-up-agent 4 stumbles, retries: 1 }
  upgrade:
    title: Upgrade the HTTP client
    agent: claude
    prompt: Upgrade the HTTP client.
    account: made-up-login
    isolate: none
  api: { title: Add the refunds API, run: made-up-agent 12 hits-a-limit, needs: schema }
  backfill: { title: Backfill old refunds, run: made-up-agent 8, needs: schema }
  port:
    matrix: { module: [cart, search, billing, users, mail] }
    title: Move ${{ module }} to the new logger
    run: made-up-agent 9
    needs: logger
  pricing: { title: Round prices in one place, run: made-up-agent 6 asks, needs: lint }
  invoices: { title: Show rounded prices on invoices, run: made-up-agent 5, needs: pricing }
  admin: { title: Add refunds to the admin pages, run: made-up-agent 12, needs: api }
  emails: { title: Send an email for a refund, run: made-up-agent 8, needs: [api, port-mail] }
  docs: { title: Document refunds, run: made-up-agent 6, needs: [api, backfill] }
  old-logger: { title: Remove the old logger, run: made-up-agent 7, needs: [port, upgrade] }
  smoke: { title: Add smoke tests, run: made-up-agent 8, needs: [admin, emails, old-logger, flaky-test] }
  changelog: { title: Write the changelog, run: made-up-agent 5, needs: [smoke, docs] }
