"""Everyday gh commands. Each runs in a clone of $REPO, against the mock's first state."""

from typing import NamedTuple


class Command(NamedTuple):
    line: str
    shows: str = ""  # part of its output; $REPO is filled in
    status: int = 0
    debian: bool = True  # whether Debian's gh has it


def _graphql(text, *variables):
    return " ".join((f"gh api graphql -f query='{text}'", *variables))


API = "gh api repos/$REPO"
_THREADS = """query($owner: String!, $name: String!) { repository(owner: $owner, name: $name) {
    pullRequest(number: 2) { reviewThreads(first: 50) { nodes { id isResolved isOutdated path line
    comments(first: 50) { nodes { databaseId body author { login } } } } } } } }"""
_RESOLVE = """mutation($id: ID!) {
    resolveReviewThread(input: {threadId: $id}) { thread { id isResolved } } }"""
_REPLY = """mutation($id: ID!) { addPullRequestReviewThreadReply(
    input: {pullRequestReviewThreadId: $id, body: "Done"}) { comment { id url body } } }"""

# Under `github.read`. These tell nothing of any repository.
ACCOUNT = [
    Command("gh auth status 2>&1 | grep -i 'logged in'", "someone"),
    Command("gh api user --jq .login", "someone"),
]
READS = [
    Command("gh repo view", "About $REPO"),
    Command("gh repo view --json nameWithOwner,defaultBranchRef", "$REPO"),
    Command("gh issue list", "A bug in $REPO"),
    Command("gh issue list --label 'type: bug' --search \"can't #12\"", "A bug in $REPO"),
    Command("gh issue list --assignee @me --state all --json number,title,labels", "An old bug"),
    Command("gh issue view 1", "It fails."),
    Command("gh issue view 1 --comments", "A question"),
    Command("gh issue status", "A bug in $REPO"),
    Command("gh pr list", "A fix for $REPO"),
    Command("gh pr list --author 'dependabot[bot]'", "A fix for $REPO"),
    Command("gh pr view 2", "It works."),
    Command("gh pr view 2 --comments", "Nearly"),
    Command("gh pr view fix --json reviews,files,commits,statusCheckRollup,mergeable", "Nearly"),
    Command("gh pr diff 2", "+b"),
    Command("gh pr checks 2", "test\tfail", status=1),
    Command("gh pr status", "A fix for $REPO"),
    Command(
        "gh pr checkout 2 2>/dev/null && git branch --show-current && git checkout -q main", "fix"
    ),
    Command("gh label list", "docs"),
    Command("gh run list --json databaseId,conclusion,workflowName", "failure"),
    Command("gh run view $FAILED_RUN", "It failed"),
    Command("gh run view $FAILED_RUN --log-failed", "a test failed in $REPO"),
    Command("gh run view --job $JOB --log", "a test failed in $REPO"),
    Command("gh run watch $ENDING_RUN --exit-status", "test"),
    Command("gh run download $FAILED_RUN -D $NEW && cat $NEW/*/*", "a test failed in $REPO"),
    Command("gh workflow list", "CI"),
    Command("gh workflow view ci.yml --yaml", "on: push"),
    Command("gh release list", "v1.0"),
    Command("gh release view v1.0", "notes.txt"),
    Command("gh release download v1.0 -D $NEW && cat $NEW/*", "an asset of $REPO"),
    Command("gh search issues --repo $REPO --state open fails", "A bug in $REPO"),
    Command("gh search prs --repo $REPO --author @me", "A fix for $REPO"),
    Command("gh search commits --repo $REPO fix", "Fix a"),
    Command("gh search code --repo $REPO 'def main'", "$REPO:a", debian=False),
    Command(f"{API}/compare/main...fix --jq .status", "ahead"),
    Command(f"{API}/pulls/2/comments --jq '.[].body'", "Rename this"),
    Command(f"{API}/labels?per_page=2 --paginate --jq '.[].name'", "type: bug"),
    Command(f"{API}/actions/jobs/$JOB/logs", "a test failed in $REPO"),
    Command(_graphql(_THREADS, "-F owner={owner} -F name={repo}"), "Rename this"),
]
# Under `github.collaborate`.
WRITES = [
    Command("gh issue create -t Title -b Body", "$REPO/issues/6"),
    Command("gh issue create -t Title -b Body -l bug -a @me -m v1", "$REPO/issues/6"),
    Command("gh issue edit 1 -t Title -b Body"),
    Command("gh issue edit 1 --add-label docs --remove-label bug --add-assignee other -m v1"),
    Command("gh issue comment 1 -b Body", "#issuecomment-"),
    Command("gh issue comment 1 --edit-last -b Body", "#issuecomment-"),
    Command("gh issue close 1 -r 'not planned' -c Body"),
    Command("gh issue reopen 4"),
    Command("gh issue lock 1 -r resolved"),
    Command("gh pr create -t Title -b Body -H new -B main", "$REPO/pull/6"),
    Command("gh pr create -t Title -b Body -H new -d -l bug -a @me -r reviewer -m v1", "/pull/6"),
    Command("gh pr edit 2 -t Title -b Body"),
    Command("gh pr edit 2 --add-label docs --add-reviewer other --add-assignee @me"),
    Command("gh pr comment 2 -b Body", "#issuecomment-"),
    Command("gh pr comment 2 --edit-last -b Body", "#issuecomment-"),
    Command("gh pr review 2 --comment -b Body"),
    Command("gh pr review 2 --request-changes -b Body"),
    Command("gh pr ready 3"),
    Command("gh pr ready 2 --undo"),
    Command("gh pr close 2 -c Body"),
    Command("gh pr reopen 5"),
    Command("gh label create triage -c ff0000 -d Text"),
    Command("gh run rerun $FAILED_RUN"),
    Command("gh run rerun $FAILED_RUN --failed"),
    Command("gh run rerun --job $JOB"),
    Command("gh run cancel $RUNNING_RUN"),
    Command(f"{API}/pulls/2/comments/$REVIEW_COMMENT/replies -f body=Done", "#discussion_r"),
    Command(f"{API}/pulls/2/comments -f body=Why -f path=a -F line=1 -f commit_id=$OID", "Why"),
    Command(f"{API}/issues/comments/$COMMENT -X PATCH -f body=Edited", "Edited"),
    Command(f"{API}/issues/2/labels -f 'labels[]=docs'", "docs"),
    Command(_graphql(_REPLY, "-f id=$THREAD"), "#discussion_r"),
    Command(_graphql(_RESOLVE, "-f id=$THREAD"), '"isResolved": true'),
]
# Never under `github.collaborate`. Each has the operation that allows it, if there is one.
BEYOND = {
    Command("gh pr merge 2 --squash"): "github.pr.merge",
    Command("gh pr merge 3 --auto --squash"): "github.pr.automerge",
    Command("gh pr update-branch 2", debian=False): "github.pr.update",
    Command("gh workflow run ci.yml -r main -f level=debug"): "github.workflow.dispatch",
    Command("gh release create v2.0 -t Title -n Notes", "/tag/v2.0"): "github.release.create",
    Command("gh release create v2.0 --generate-notes a", "/tag/v2.0"): "github.release.create",
    Command("gh release edit v1.0 -n Notes"): "github.release.edit",
    Command("gh release upload v1.0 a"): "github.release.edit",
    Command("gh release delete v1.0 -y"): None,
    Command(f"{API}/contents/a -X PUT -f message=Text -f content=Yg=="): None,
    Command(f"{API}/git/refs/heads/fix -X DELETE"): None,
    Command("gh secret set KEY -b value"): None,
    Command(f"{API}/hooks -f name=web"): None,
    Command("gh repo edit --default-branch fix"): None,
    Command("gh workflow disable ci.yml"): None,
}
