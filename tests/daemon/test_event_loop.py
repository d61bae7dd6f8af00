"""The monitor never waits for a worker to read."""

import os
import threading

from enforcer.protocol.wire import Channel
from enforcer.service.monitor.event_loop import EventLoop


def test_what_a_worker_is_slow_to_read_arrives_whole_and_in_order():
    loop, (ours, theirs) = EventLoop(), Channel.pair()
    line = loop.connect(ours, "worker")
    sent = [{"number": number, "text": "x" * 50_000} for number in range(100)]
    for message in sent:
        reading, writing = os.pipe()
        os.write(writing, b"%d" % message["number"])
        line.send(message, [reading])
        os.close(reading)
        os.close(writing)
    heard = []

    def read():
        for _ in sent:
            message = theirs.receive()
            with open(theirs.take_descriptor()) as pipe:
                heard.append((message, int(pipe.read())))
        theirs.close()

    threading.Thread(target=read, daemon=True).start()
    loop.run_until(lambda: not line.is_open, 30)

    assert heard == [(message, message["number"]) for message in sent]
