#!/bin/sh
# A made-up agent in the place of Claude Code. Its first work is sound by itself, and breaks a lint that lands meanwhile.
# When the merge queue sends the change back, it repairs it.
say() {
    echo "{\"type\": \"assistant\", \"message\": {\"content\": [{\"type\": \"text\", \"text\": \"$1\"}]}}"
}

case $(cat) in
*"src/upgrade.rs:1:"*)
    say "The lints have become stricter since I began. I will handle the error."
    sleep "$SECONDS_A_BEAT"
    echo "let reply = client.get(url)?;" >src/upgrade.rs
    ;;
*)
    say "This is a made-up agent. It calls no model, and spends no real money."
    echo "let reply = client.get(url).unwrap();" >src/upgrade.rs
    touch "$DEMO/upgrade-has-begun"
    until git --git-dir "$DEMO/shop.git" cat-file -e main:src/lint.rs 2>/dev/null; do sleep "$SECONDS_A_BEAT"; done
    ;;
esac

echo '{"type": "result", "subtype": "success", "is_error": false, "num_turns": 1, "result": "The client is upgraded."}'
