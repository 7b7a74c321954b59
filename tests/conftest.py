import signal

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A background job starts with Ctrl-C ignored, and would pass that on to what the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--vllm", action="store_true", help="also run the tests that start vLLM")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--vllm"):
        for item in items:
            if item.get_closest_marker("vllm"):
                item.add_marker(pytest.mark.skip(reason="needs a real vLLM: ./start test --vllm"))
