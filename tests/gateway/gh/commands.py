"""Everyday gh commands. Each runs in a clone of $REPO, against the mock's first state."""

from typing import NamedTuple


class Command(NamedTuple):
    line: str
    shows: str = ""  # part of its output; $REPO is filled in
    status: int = 0
    debian: bool = True  # whether Debian's gh has it
    sampled_out: bool = False  # it is much like another, so only `make test-all` runs it


def _variant(*fields):
    return Command(*fields, sampled_out=True)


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
    _variant("gh repo view --json nameWithOwner,defaultBranchRef", "$REPO"),
    Command("gh issue list", "A bug in $REPO"),
    Command("gh issue list --label 'type: bug' --search \"can't #12\"", "A bug in $REPO"),
    _variant("gh issue list --assignee @me --state all --json number,title,labels", "An old bug"),
    _variant("gh issue view 1", "It fails."),
    Command("gh issue view 1 --comments", "A question"),
    _variant("gh issue status", "A bug in $REPO"),
    Command("gh pr list", "A fix for $REPO"),
    Command("gh pr list --author 'dependabot[bot]'", "A fix for $REPO"),
    _variant("gh pr view 2", "It works."),
    Command("gh pr view 2 --comments", "Nearly"),
    Command("gh pr view fix --json reviews,files,commits,statusCheckRollup,mergeable", "Nearly"),
    Command("gh pr diff 2", "+b"),
    Command("gh pr checks 2", "test\tfail", status=1),
    Command("gh pr status", "A fix for $REPO"),
    Command("gh pr checkout 2 && git checkout -q main", "Switched to a new branch 'fix'"),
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
    _variant(f"{API}/pulls/2/comments --jq '.[].body'", "Rename this"),
    _variant(f"{API}/labels?per_page=2 --paginate --jq '.[].name'", "type: bug"),
    _variant(f"{API}/actions/jobs/$JOB/logs", "a test failed in $REPO"),
    Command(_graphql(_THREADS, "-F owner={owner} -F name={repo}"), "Rename this"),
]
# Under `github.collaborate`. Each has the operations that would allow it alone, one use of each.
WRITES = {
    _variant("gh issue create -t Title -b Body", "$REPO/issues/6"): "issue.create",
    Command("gh issue create -t Title -b Body -l bug -a @me -m v1", "/issues/6"): "issue.create",
    Command("gh issue edit 1 -t Title -b Body"): "issue.edit",
    _variant("gh issue edit 1 --add-label docs"): "issue.label",
    Command("gh issue edit 1 --add-assignee other -m v1"): "issue.assign, issue.edit",
    Command("gh issue comment 1 -b Body", "#issuecomment-"): "issue.comment",
    Command("gh issue comment 1 --edit-last -b Body", "#issuecomment-"): "comment.edit",
    Command("gh issue close 1 -r 'not planned' -c Body"): "issue.close, issue.comment",
    Command("gh issue reopen 4"): "issue.reopen",
    _variant("gh pr create -t Title -b Body -H new -B main", "$REPO/pull/6"): "pr.create",
    Command("gh pr create -t T -b B -H new -l bug -a @me -r other -m v1", "/pull/6"): "pr.create",
    _variant("gh pr edit 2 -t Title -b Body"): "pr.edit",
    Command("gh pr edit 2 --remove-label bug --add-reviewer other"): "pr.label, pr.assign",
    Command("gh pr comment 2 -b Body", "#issuecomment-"): "pr.comment",
    _variant("gh pr comment 2 --edit-last -b Body", "#issuecomment-"): "comment.edit",
    Command("gh pr review 2 --request-changes -b Body"): "pr.review",
    Command("gh pr review 2 --approve"): "pr.approve",
    Command("gh pr ready 3"): "pr.ready",
    Command("gh pr close 2"): "pr.close",
    _variant("gh pr reopen 5"): "pr.reopen",
    Command("gh label create triage -c ff0000 -d Text"): "label.create",
    _variant("gh run rerun $FAILED_RUN"): "ci.rerun",
    Command("gh run rerun $FAILED_RUN --failed"): "ci.rerun",
    Command("gh run cancel $RUNNING_RUN"): "ci.cancel",
    Command(f"{API}/pulls/2/comments/$REVIEW_COMMENT/replies -f body=Done", "Done"): "pr.reply",
    Command(f"{API}/pulls/2/comments -f body=B -f path=a -F line=1 -f commit_id=$OID"): "pr.review",
    _variant(f"{API}/issues/comments/$OWN_COMMENT -X PATCH -f body=New", "New"): "comment.edit",
    _variant(f"{API}/issues/2/labels -f 'labels[]=docs'", "docs"): "pr.label",
    Command(_graphql(_REPLY, "-f id=$THREAD"), "#discussion_r"): "pr.reply",
    Command(_graphql(_RESOLVE, "-f id=$THREAD"), '"isResolved": true'): "pr.resolve",
}
# Never under `github.collaborate`. Some have no operation at all.
BEYOND = {
    Command("gh pr merge 2 --squash"): "pr.merge",
    _variant("gh pr merge 2 -R $REPO --squash -d"): "pr.merge, branch.delete branch=fix",
    Command("gh pr merge 3 --auto --squash"): "pr.automerge",
    Command("gh pr update-branch 2", debian=False): "pr.update",
    Command("gh workflow run ci.yml -r main -f level=debug"): "workflow.dispatch",
    Command("gh release create v2.0 --generate-notes a", "/tag/v2.0"): "release.create",
    Command("gh release edit v1.0 -n Notes"): "release.edit",
    Command("gh release upload v1.0 a"): "release.edit",
    Command("gh release delete v1.0 -y"): "release.delete tag=v1.0",
    Command("gh issue lock 1 -r resolved"): "",
    Command(f"{API}/issues/comments/$THEIR_COMMENT -X PATCH -f body=New"): "",
    Command(f"{API}/contents/a -X PUT -f message=Text -f content=Yg=="): "",
    Command("gh secret set KEY -b value"): "",
    Command(f"{API}/hooks -f name=web"): "",
    Command("gh repo edit --default-branch fix"): "",
    _variant("gh workflow disable ci.yml"): "",
}
