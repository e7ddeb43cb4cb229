# The shape of a build: a fan-out with reserved memory, a flaky step that is retried, and work that resumes.
name: build
parallel: 4
defaults:
  timeout: 10m
  env: { PROFILE: release }
lanes:
  fetch:
    run: echo "fetching sources"
  compile:
    title: Compile ${{ part }} for ${{ arch }}
    matrix: { part: [core, cli], arch: [x86_64, aarch64] }
    needs: fetch
    memory: 256MB
    estimate: 1s
    run: echo "compiling ${{ part }} for ${{ arch }} ($PROFILE)"; sleep 1
  test:
    needs: compile
    retries: 2
    # The checkpoint folder comes back in the next attempt, on any worker.
    run: |
      for suite in unit integration; do
        [ -e "$LANEWAY_CHECKPOINT/$suite" ] && continue
        [ "$suite" = unit ] || [ "$LANEWAY_ATTEMPT" -gt 1 ] || { echo "$suite tests flaked"; exit 1; }
        echo "$suite tests pass"; touch "$LANEWAY_CHECKPOINT/$suite"
      done
  package:
    needs: test
    on_lost: fail      # never repeated without a person's word
    run: [echo, packaged]
