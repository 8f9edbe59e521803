import threading
import time
from concurrent.futures import ThreadPoolExecutor

from deep2live.two_cores import together, work_alone


def is_helped():
    threads = []
    together(lambda: time.sleep(0.3), lambda: threads.append(threading.current_thread()), 2**30)
    return threads != [threading.current_thread()]


def test_only_the_thread_that_asked_works_alone():
    with ThreadPoolExecutor(1, initializer=work_alone) as loner:
        assert not loner.submit(is_helped).result()
    assert is_helped()
