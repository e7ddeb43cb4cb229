# Accounts and a cap, with made-up costs: nothing is bought. The cap is too low on purpose, so the batch is parked.
#   laneway plan budget.yaml --fleet fleet.yaml
#   laneway run budget.yaml --fleet fleet.yaml
#   laneway set budget budget.usd=5 && laneway run budget.yaml
budget: { usd: 1 }
lanes:
  summarise:
    matrix: { part: [1, 2, 3, 4, 5] }
    account: keys
    cost: { estimate: 0.30, max: 1 }
    estimate: 1s
    run: |
      if [ "$LANEWAY_ACCOUNT" = trial ]; then
        # This account has met its limit, so it is held, and the lane moves to the other.
        echo '{"outcome": "deferred", "code": "usage_limit", "retry_in": "3h"}' > "$LANEWAY_RESULT"
        exit
      fi
      "$LANEWAY_BIN" lane spend 0.30
      echo "summarised part ${{ part }} on $LANEWAY_ACCOUNT"
  review:
    account: plan
    run: |
      # A subscription's usage, which `laneway accounts` then shows.
      reset=$(($(date +%s) + 3600))
      echo '{"windows": {"five_hour": {"used": 42, "resets_at": '$reset'}}}' > "$LANEWAY_RESULT"
  smoke:
    needs: summarise
    pools: staging
    run: echo "checking $LANEWAY_POOL_STAGING"
