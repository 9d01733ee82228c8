import time


def until(condition, timeout_s=120):
    """Wait for a condition, and return its value. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
