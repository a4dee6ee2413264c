import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from mapflat.storage import locate
from tests.support.faults import QUICK_WAITS, die_holding, exit_code, start


def lock(bucket, waiting=lambda: None, **waits):
    return locate(bucket.url("lock"), bucket.options, replace(QUICK_WAITS, **waits)).lock(waiting)


def test_contenders_never_hold_it_together(any_bucket):
    any_bucket.put("count", b"0")

    def add_one(_):
        with lock(any_bucket):
            any_bucket.put("count", b"%d" % (int(any_bucket.get("count")) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(8)))
    assert any_bucket.get("count") == b"8"
    assert len(any_bucket.keys("lock/")) == 1


@pytest.mark.parametrize("record", [json.dumps({"machine": "other", "pid": 1}), "{half"])
def test_a_silent_holder_is_waited_for_and_then_replaced(bucket, record):
    bucket.put("lock/7", record.encode())
    waited = threading.Event()
    with lock(bucket, waited.set, lease_expiry_seconds=0.1):
        assert waited.is_set()
        assert bucket.keys("lock/") == ["lock/8"]


def test_a_holder_keeps_showing_that_it_lives(bucket):
    with lock(bucket, lease_renewal_seconds=0.01):
        seen = set()
        while len(seen) < 3:
            seen.add(bucket.get("lock/1"))
            time.sleep(0.01)
    assert json.loads(bucket.get("lock/1"))["released"]


def test_a_holder_learns_that_it_was_replaced_and_does_not_release_its_successor(bucket):
    with lock(bucket) as still_held:
        bucket.put("lock/2", successor := b'{"machine": "other", "pid": 1}')
        assert not still_held()
    assert bucket.get("lock/2") == successor


def test_a_lost_answer_does_not_make_it_wait_for_itself(any_bucket):
    lost = threading.Event()

    def fault(request):
        if request.method == "PUT" and not lost.is_set():
            lost.set()
            return "lose_answer"
        return None

    with any_bucket.proxied() as proxy:
        proxy.fault = fault
        with lock(any_bucket, pytest.fail) as still_held:
            assert still_held()
    assert lost.is_set()


@pytest.mark.parametrize("side", ["local", "s3"])
def test_a_dead_holder_on_this_machine_is_not_waited_for(bucket, tmp_path, side):
    place = locate(tmp_path / "lock" if side == "local" else bucket.url("lock"), bucket.options)
    assert exit_code(start(die_holding, place)) == -9
    with place.lock(pytest.fail) as still_held:
        assert still_held()
