# What a lane can ask and say: steps, permits, and the result file.
lanes:
  install:
    done_if: command -v sh                  # exit 0, so the lane is not needed
    run: echo installing a shell
  migrate:
    needs: install
    run: |
      cat > "$LANEWAY_RESULT" <<'END'
      {"outcome": "split", "detail": "too large for one lane",
       "lanes": {"users": {"run": "echo migrating users"}, "orders": {"run": "echo migrating orders", "needs": "users"}}}
      END
  build:
    needs: migrate                          # and so both of its parts
    setup: echo preparing
    run: |
      "$LANEWAY_BIN" lane yield -- sleep 0.2
      "$LANEWAY_BIN" lane heavy -- echo compiling
    verify: echo testing
    after: echo "cleaning up after a lane that has $LANEWAY_OUTCOME"
  publish:
    needs: build
    run: |
      if [ "$LANEWAY_ATTEMPT" = 1 ]; then
        echo '{"outcome": "deferred", "code": "registry_down", "retry_in": "1s"}' > "$LANEWAY_RESULT"
      fi
