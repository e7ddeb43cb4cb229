"""Does with a maker's own client all that Laneway does with its API. The argument is `e2b` or `daytona`."""

import os
import sys
import time
from datetime import datetime, timedelta, timezone

SCRIPT = 'echo "$WORD" > "$SITE/ran"'
OURS = {"laneway-fleet": "ours"}


def until(holds):
    while not holds():
        time.sleep(0.05)


def has_run():
    path = os.path.join(os.environ["SITE"], "ran")
    return os.path.exists(path) and os.path.getsize(path) > 0


def in_an_hour(moment):
    return moment > datetime.now(timezone.utc) + timedelta(minutes=50)


def e2b():
    from e2b import Sandbox, SandboxQuery

    made = [Sandbox.create("template", timeout=600, metadata=OURS) for _ in range(3)]
    other = Sandbox.create("template", metadata={"laneway-fleet": "other"})
    made[0].commands.run(SCRIPT, background=True, timeout=0, envs={"WORD": "inside"})
    until(has_run)
    pages, listed = Sandbox.list(query=SandboxQuery(metadata=OURS)), []
    while pages.has_next:
        listed += pages.next_items()
    assert [it.sandbox_id for it in listed] == [it.sandbox_id for it in made]
    made[0].set_timeout(3600)
    assert in_an_hour(made[0].get_info().end_at)
    assert all(sandbox.kill() for sandbox in [*made, other])
    assert not other.kill()


def daytona():
    from daytona import Daytona
    from daytona.v2 import LifecyclePolicyOptions

    client = Daytona().v2
    policy = LifecyclePolicyOptions(timeout_seconds=600, on_timeout="delete", idle_expiry_seconds=-1)
    made = [client.create("image", labels=OURS, lifecycle_policy=policy) for _ in range(3)]
    other = client.create("image", labels={"laneway-fleet": "other"})
    made[0].process.start(argv=["sh", "-c", SCRIPT], env={"WORD": "inside"})
    until(has_run)
    until(lambda: [it.id for it in client.search_iter(labels=OURS)] == [it.id for it in made])
    assert in_an_hour(made[0].update_lifecycle_policy(timeout_seconds=3600).timeout_at)
    for sandbox in [*made, other]:
        sandbox.delete()


{"e2b": e2b, "daytona": daytona}[sys.argv[1]]()
