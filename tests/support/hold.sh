# A lane that keeps its own record, and runs until the test opens its gate. It is sourced, so that $$ is the lane's.
# shellcheck shell=sh
note() { echo "$1 $LANEWAY_LANE $LANEWAY_FENCE $$ $LANEWAY_WORKER $LANEWAY_BATCH" >>"$SITE/record"; }
note start
beats=0
until [ -e "$SITE/gate" ] || [ -e "$SITE/gate-$LANEWAY_LANE" ] || [ "$beats" = "${BEATS-}" ]; do
    sleep 0.1
    note beat
    beats=$((beats + 1))
done
note end
