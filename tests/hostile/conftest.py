from tests.control.conftest import echo, github, start, terminal

__all__ = ["echo", "github", "start", "terminal"]
