"""Tags, names and snapshots."""

import json
import threading

import berth
import pytest


@pytest.fixture
def tenant(gpu):
    return gpu.partition(quota="8MiB", name='tenant "a", b')


def take(device, size):
    return berth.empty(size, device, "uint8")


def tagged(device):
    return {each["tag"]: each["bytes"] for each in device.snapshot()["device"]["tags"]}


def test_scopes_nest_and_end_with_an_exception_too(tenant):
    held = []
    with tenant.tag("model"):
        with pytest.raises(berth.OutOfMemoryError, match="layer"), tenant.tag("layer"):
            held.append(take(tenant, 512))
            take(tenant, 9 << 20)
        held.append(take(tenant, 1024))
    held.append(take(tenant, 256))
    assert tagged(tenant) == {"model": 1024, "layer": 512}
    assert tenant.snapshot()["device"]["refusals"][-1]["tag"] == "layer"
    held.clear()
    assert tagged(tenant) == {}


def test_a_scope_keeps_to_its_thread_and_its_device(gpu, tenant):
    with tenant.tag("mine"):
        held = [take(gpu, 256), take(tenant, 512)]
        other = threading.Thread(target=lambda: held.append(take(tenant, 1024)))
        other.start()
        other.join()
    assert (len(held), tagged(tenant), tagged(gpu)) == (3, {"mine": 512}, {})


def test_a_scope_is_also_a_decorator(tenant):
    take_tagged = tenant.tag("step")(take)
    held = [take_tagged(tenant, 256), take_tagged(tenant, 256), take(tenant, 256)]
    assert tagged(tenant) == {"step": 2 * held[0].nbytes}


def test_an_array_shares_its_tag_with_its_views(tenant):
    array = take(tenant, 512).tag('größe "\n')
    assert tagged(tenant) == {'größe "\n': 512}
    array[3:].tag("view")
    assert tagged(tenant) == {"view": 512}
    array.tag(None)
    assert tagged(tenant) == {}


@pytest.mark.parametrize("bad", ["", "é" * 128, "a\0b", "\ud800", 5, b"bytes"], ids=ascii)
def test_a_bad_tag_raises_and_changes_nothing(tenant, bad):
    with tenant.tag("good"):
        held = [take(tenant, 256)]
        with pytest.raises((TypeError, ValueError)):
            held[0].tag(bad)
        with pytest.raises((TypeError, ValueError)), tenant.tag(bad):
            pass
        held.append(take(tenant, 256))
    assert tagged(tenant) == {"good": 512}


def test_a_saved_snapshot_has_the_partitions_by_name(gpu, tenant, tmp_path):
    array = take(tenant, 512).tag("é")
    gpu.save_snapshot(tmp_path / "snapshot.json")
    saved = json.loads((tmp_path / "snapshot.json").read_bytes())
    assert saved["berth_snapshot"] == 1
    by_name = {each["name"]: each for each in saved["device"]["partitions"]}
    assert by_name['tenant "a", b']["tags"] == [{"tag": "é", "bytes": array.nbytes, "blocks": 1}]
