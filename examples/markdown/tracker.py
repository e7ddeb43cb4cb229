"""A tracker that is a folder of Markdown files, for a batch's `source`.

`issues/ID.md` is an open issue, and `issues/done/ID.md` is a closed one. The first line is its title.
A line `Needs: ID, ID` names the issues that come first, and each section `## Reply` is a comment.
Laneway's news of it go to `issues/news/ID/`.
"""

import hashlib
import json
import re
import sys
from pathlib import Path

ISSUES = Path("issues")
DONE = ISSUES / "done"


def read(path: Path, state: str) -> dict[str, object]:
    title, _, text = path.read_text(encoding="utf-8-sig").strip().partition("\n")
    body, *replies = re.split(r"^## Reply *$", text, flags=re.MULTILINE)
    needs = re.findall(r"^Needs:(.*)$", body, flags=re.MULTILINE)

    return {
        "id": path.stem,
        "title": title.lstrip("# "),
        "body": body.strip(),
        "state": state,
        "needs": " ".join(needs).replace(",", " ").split(),
        "comments": [{"id": at, "body": reply.strip()} for at, reply in enumerate(replies)],
    }


def list_issues() -> None:
    # A missing folder is an error, since an issue that is not listed counts as closed.
    files = [path for path in ISSUES.iterdir() if path.suffix == ".md" and not path.name.startswith(".")]
    closed = {path.stem: read(path, "closed") for path in DONE.glob("*.md")}
    issues = closed | {path.stem: read(path, "open") for path in files}
    json.dump(list(issues.values()), sys.stdout)


def report() -> None:
    """The same news may come twice, so each has a file of its own, which is written anew."""
    news = json.load(sys.stdin.buffer)
    name = news["kind"]
    if name != "status":
        name += "-" + hashlib.sha256(news["key"].encode()).hexdigest()[:8]

    folder = ISSUES / "news" / news["issue"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(news["text"] + "\n", encoding="utf-8")

    issue = ISSUES / f"{news['issue']}.md"
    is_done = news["state"] == "succeeded" and news["change"] in (None, "merged")
    if name == "status" and is_done and issue.exists():
        DONE.mkdir(exist_ok=True)
        issue.replace(DONE / issue.name)


if __name__ == "__main__":
    {"list": list_issues, "report": report}[sys.argv[1]]()
