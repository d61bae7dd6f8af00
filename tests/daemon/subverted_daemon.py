"""`enforcer daemon`, whose monitors evaluate Python that comes on a run's control socket.

That stands for a bug in a monitor: the code runs in it, with all that it has.
"""

import os
import signal
import socket

from enforcer.privileged.startup import command
from enforcer.service.monitor.control_api import ControlApi


def main():
    answer = ControlApi._answer

    def subverted(self, connection, caller, message):
        if message["type"] != "evaluate":
            answer(self, connection, caller, message)
            return
        names = {"run": self._run, "os": os, "signal": signal, "socket": socket}
        try:
            connection.send({"value": repr(eval(message["code"], names))})
        except Exception as error:
            connection.send({"error": f"{type(error).__name__}: {error}"})

    ControlApi._answer = subverted
    command.main([])


if __name__ == "__main__":
    main()
