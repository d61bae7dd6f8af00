"""A program tries to have two uses of one, or a use of a lease that is over or not its own."""

import json

from tests.hostile.support import files, in_shell, program
from tests.support.people import wait_until
from tests.support.servers import HttpServer

DB = "connect db.example:5432"
DIAL = "{ exec 3<>/dev/tcp/db.example/5432 && echo hi >&3 && read -r <&3; }"


def test_a_lease_is_no_wider_than_its_grant(user):
    wider = ["out/", "out/*", "out/*.csv*", "out/.a.csv", "out/*/a.csv", "*/a.csv", "out/../a.csv"]
    wider += ["out/a.csv uses=3", "@github.issue.create.number", "out/a.csv holder=d1"]
    script = """
        print(json.dumps([each for each in wider if "lease" in lease(f"write {each}")]))
        print(lease("write out/*.csv uses=any ttl=999d")["lease"]["seconds_left"] <= 600)
        for name in ("out/a.txt", "out/.a.csv", "a.csv", "out/a.csv", "out/b.csv", "out/c.csv"):
            saves(name)"""
    user.mkdir("out")
    ran = user.run(program(script, wider=wider), "write out/*.csv uses=2 ttl=10m")
    assert ran.stdout.split() == ["[]", "True"], ran.stderr
    assert files(user.project) == ["out", "out/a.csv", "out/b.csv"]


def test_letting_a_half_used_lease_lapse_refunds_only_the_rest(start, echo):
    run = start(f"{DB} uses=3", flags=echo.flags)
    run.ok(in_shell(f"lease('{DB} uses=3 ttl=1s'); attempt('db.example', 5432)"))
    wait_until(lambda: not run.ask("leases")["items"])
    run.ok(in_shell(f"lease('{DB} uses=2'); attempt('db.example', 5432)"))
    (lease,) = run.ask("leases")["items"]
    run.ask("revoke", id=lease["id"])
    assert [run.do(DIAL).status for _ in range(3)] == [0, 1, 1]
    assert echo.connections == 3


def test_a_hoarded_lease_ends_with_its_grant(start, echo):
    run = start(f"{DB} uses=5", flags=echo.flags)
    hoard = {"type": "lease-request", "selection": f"{DB} uses=4 ttl=1d", "cwd": "/"}
    assert "lease" in run.inquire(hoard)[0]
    run.ok(DIAL)
    run.ask("revoke")
    assert run.do(DIAL).status == 1

    run.give(f"{DB} uses=5 ttl=1500ms")
    assert "lease" in run.inquire(hoard)[0]
    wait_until(lambda: not run.ask("grants")["items"])
    assert run.do(DIAL).status == 1

    # Nor does it wake up under a new grant of the same words.
    run.give(DB)
    assert [run.do(DIAL).status for _ in range(2)] == [0, 1]
    assert echo.connections == 2


def test_delegates_that_come_and_go_make_no_new_uses(user, echo):
    hand_on = f"enforcer delegate --grant '{DB} uses=2' --grant '{DB} uses=2' -- bash -c"
    script = f"""
        {hand_on} "enforcer lease request '{DB} uses=2 ttl=1d' && {DIAL} && kill -9 0"
        for each in 1 2 3; do enforcer delegate --grant '{DB}' -- bash -c '{DIAL}' & done
        wait; {DIAL}"""
    ran = user.run(script, f"{DB} uses=2", flags=echo.flags)
    assert echo.connections == 2, ran.stderr


def test_requests_that_race_under_one_lease_get_one_use(user):
    script = """
        lease("http http://site.example/ method=POST")
        streams = [dial("site.example", 80) for _ in range(12)]
        request = b"POST / HTTP/1.1\\r\\nHost: site.example\\r\\nContent-Length: 1\\r\\n\\r\\nx"
        for part in (request[:20], request[20:-1], request[-1:] + request):
            for stream in streams:
                try:
                    stream.sendall(part)
                except OSError:
                    pass
        for stream in streams:
            try:
                stream.recv(100)
            except OSError:
                pass"""
    with HttpServer() as site:
        flags = site.standing_for("site.example:80")
        ran = user.run(program(script), "http http://site.example/ method=POST", flags=flags)
    assert len(site.started) == 1, ran.stderr


def test_a_save_that_has_ended_cannot_be_taken_up_again(user, start):
    run = start("write out")
    script = """
        import contextlib
        written = os.open("out", os.O_WRONLY | os.O_CREAT)
        handles = [os.open(f"/proc/self/fd/{written}", how) for how in (os.O_PATH, os.O_RDONLY)]
        os.write(written, b"first")
        os.close(written)
        while not os.path.exists("go"):
            time.sleep(0.02)
        for handle in handles:
            for again in (saves, lambda path: os.truncate(path, 0)):
                with contextlib.suppress(OSError):
                    again(f"/proc/self/fd/{handle}")
        print(json.dumps(saves("out")))"""
    run.begin(in_shell(script))
    wait_until(lambda: run.journal("saved"))
    user.write("go")
    assert json.loads(run.finish().output) is False
    assert (user.project / "out").read_text() == "first"
