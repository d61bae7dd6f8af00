"""A pytest plugin for the guest, whose summary can be half an hour away."""


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
