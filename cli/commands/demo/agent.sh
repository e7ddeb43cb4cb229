#!/bin/sh
# A made-up agent: agent.sh BEATS [stumbles | hits-a-limit | asks]. It reports to Laneway as a real one does.
echo "This is a made-up agent. It calls no model, and spends no real money."
beat=$(cat "$LANEWAY_CHECKPOINT/beat" 2>/dev/null || echo 0)
[ "$beat" = 0 ] || echo "Going on from step $beat, now with $LANEWAY_ACCOUNT."

end() {
    windows=
    if [ "$LANEWAY_ACCOUNT" != made-up-api ]; then
        used=$(($(wc -l <"$DEMO/$LANEWAY_ACCOUNT.used")))
        [ -e "$DEMO/resets" ] || { date -u -d +3hours +%FT%TZ 2>/dev/null || date -u -v+3H +%FT%TZ; } >"$DEMO/resets"
        windows=", \"windows\": {\"five_hour\": {\"used\": $((used > 70 ? 70 : used)), \"resets_at\": \"$(cat "$DEMO/resets")\"}}"
    fi
    echo "{$1$windows}" >"$LANEWAY_RESULT"
    exit
}

while [ "$beat" -lt "$1" ]; do
    case $((beat % 3)) in
    0) echo "> pretends to read src/$LANEWAY_LANE.rs" ;;
    1) echo "> pretends to edit src/$LANEWAY_LANE.rs" ;;
    *) echo "> pretends to run the tests" ;;
    esac
    "$LANEWAY_BIN" lane spend 0.11 >/dev/null || exit
    echo >>"$DEMO/$LANEWAY_ACCOUNT.used"
    sleep "$SECONDS_A_BEAT"
    beat=$((beat + 1))
    echo "$beat" >"$LANEWAY_CHECKPOINT/beat"
    case "${2-} $LANEWAY_ATTEMPT $beat" in
    "stumbles 1 2") end '"outcome": "failed", "detail": "a made-up test failed"' ;;
    "hits-a-limit 1 4") end "\"outcome\": \"deferred\", \"code\": \"usage_limit\", \"retry_in\": \"$(echo "$SECONDS_A_BEAT" | awk '{ print $1 * 20 }')s\"" ;;
    "asks 1 5") end '"outcome": "needs_human", "detail": "A made-up question: should half a cent round up, or to the even cent?"' ;;
    esac
done
echo "// The work of $LANEWAY_LANE." >"src/$LANEWAY_LANE.rs"
end '"outcome": "succeeded"'
