name: night
owner: demo
budget: { usd: 20 }
defaults:
  dir: .
  account: agents
  cost: { estimate: 1 }
  env: { SECONDS_A_BEAT: $BEAT }
lanes:
  schema: { title: Add the refunds table, run: sh agent.sh 7 }
  logger: { title: Write the new logger, run: sh agent.sh 5 }
  lint: { title: Turn on the stricter lints, run: sh agent.sh 9 }
  flaky-test: { title: Mend the checkout test, run: sh agent.sh 4 stumbles, retries: 1 }
  upgrade: { title: Upgrade the HTTP client, run: sh agent.sh 11 }
  api: { title: Add the refunds API, run: sh agent.sh 12 hits-a-limit, needs: schema }
  backfill: { title: Backfill old refunds, run: sh agent.sh 8, needs: schema }
  port:
    matrix: { module: [cart, search, billing, users, mail] }
    title: Move ${{ module }} to the new logger
    run: sh agent.sh 9
    needs: logger
  pricing: { title: Round prices in one place, run: sh agent.sh 6 asks, needs: lint }
  invoices: { title: Show rounded prices on invoices, run: sh agent.sh 5, needs: pricing }
  admin: { title: Add refunds to the admin pages, run: sh agent.sh 12, needs: api }
  emails: { title: Send an email for a refund, run: sh agent.sh 8, needs: [api, port-mail] }
  docs: { title: Document refunds, run: sh agent.sh 6, needs: [api, backfill] }
  old-logger: { title: Remove the old logger, run: sh agent.sh 7, needs: [port, upgrade] }
  smoke: { title: Run the smoke tests, run: sh agent.sh 8, needs: [admin, emails, old-logger, flaky-test] }
  changelog: { title: Write the changelog, run: sh agent.sh 5, needs: [smoke, docs] }
