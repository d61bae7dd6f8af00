from tests.support.servers import TcpServer


def test_retries_take_one_line_of_the_summary_and_hide_nothing(user):
    with TcpServer() as gone:
        flags = gone.standing_for("api.example:443")
    script = "for n in $(seq 12) last; do curl -s https://api.example/${n//[0-9]/}; done"
    ran = user.run(script, "http https://api.example/ uses=any", flags=flags)
    assert ran.stderr.count("enforcer: failed") == 2
    assert "failed 'https://api.example/', 12 times: cannot reach" in ran.stderr
    assert "failed 'https://api.example/last': cannot reach" in ran.stderr
