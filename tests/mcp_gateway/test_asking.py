"""A tool that nothing describes is asked about as a whole."""

from tests.mcp_gateway.support import call
from tests.terminal.support import Terminal


def test_a_terminal_asks_once_for_a_whole_tool_even_without_the_flag(user, remote):
    calls = [
        call("notes", "post", to="a"),
        call("notes", "post", to="b"),
        call("notes", "post", to="c", more=1),
        call("notes", "send", to="d"),  # described
        call("notes", "send", to="e", unknown=1),  # must not get round its description
        call("notes", "issue_write", to="f"),  # limited by the user
        "echo x > file; echo finished",
    ]
    terminal = Terminal()
    try:
        grant = "mcp.call notes/issue_write to=alice"
        terminal.run(user, "\n".join(calls), grant, flags=["--profile", "tools"])
        for choice in (b"once", b"for this run"):
            terminal.expect(b"for the run +EVERY call of this tool")
            terminal.type(terminal.expect(b"([0-9]{3})  allow %s.*?> " % choice)[1].decode() + "\r")
        terminal.expect(b"finished")
        assert terminal.wait() == 0
    finally:
        terminal.close()
    assert [each["to"] for each in remote.calls("post")] == ["a", "b", "c"]
    assert not remote.calls("send") and not remote.calls("issue_write")
    assert [record["answer"] for record in user.journal("answered")] == ["once", "run"]
    assert b"*=*" not in terminal.seen.partition(b"finished")[0]
