import tracemalloc


def peak_bytes(function, *args, **kwargs):
    """The most memory that the call holds at once, its result included."""
    tracemalloc.start()
    try:
        function(*args, **kwargs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
