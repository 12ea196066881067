"""`parallel(engine="ray")` on a real local Ray, in a process of its own: this file as a script."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import loader
from support import all_ids, consume, flat, ids, resumed, saved, until_error, write_shards

LENGTHS = [200, 120, 90, 160]
ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to 127.0.0.1
    "http_proxy": "http://127.0.0.1:9",
    "https_proxy": "http://127.0.0.1:9",
    "no_proxy": "127.0.0.1,localhost",
}


def recipe_of(folder):
    """The stages that language models use, all in one pipeline."""
    documents = loader.read(folder).map(lambda s: {"t": [int(s["cls"])] * (1 + int(s["cls"]) % 7)})
    few, many = documents.split([0.2, 0.8], key="t")
    stream = loader.mix({"few": loader.concat([few, few]), "many": many}, stop="all")
    rows = stream.pack(8, "t", split=False, buffer_size=20)
    batches = rows.batch_by_length("t", 16, buffer_size=9, pad=0).map(lambda b: b["t"].tolist())
    return batches.batch_by_key(len, 2, buffer_size=5, collate=list).distribute(partitions=4)


def on_ray(folder):
    import ray
    from ray._private.node import Node

    def described(records):
        time.sleep(0.01)
        return ids(records), os.getpid(), np.zeros(1 << 16)

    batches = loader.read(folder).shuffle(buffer_size=30).batch(10, collate=described)
    stream = batches.parallel(3, engine="ray")
    results = {"too early": str(until_error(stream, loader.LoaderError)[1])}
    # It asks the clouds' metadata addresses where it runs, even with usage statistics off.
    Node.start_api_server = lambda *_, **__: None
    ray.init("local", num_cpus=1, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")

    results["processes"] = [numbers for numbers, _, _ in batches.parallel(3)]
    results["killed"], pids = [], set()
    for numbers, pid, array in stream:
        array += 1
        results["killed"].append(numbers)
        pids.add(pid)
        if len(results["killed"]) == 5:
            os.kill(pid, signal.SIGKILL)
            state = saved(stream)
    results["resumed"] = [batch[0] for batch in consume(resumed(stream, state), use_async=True)]
    recipe = recipe_of(folder)
    on_actors = recipe.parallel(2, engine="ray")
    head = consume(on_actors, 9)
    results["recipe"] = [head + list(resumed(recipe, saved(on_actors))), list(recipe)]
    failing = loader.from_items([1, 0]).map(lambda n: 1 / n).parallel(1, engine="ray")
    results["notes"] = until_error(failing, ZeroDivisionError)[1].__notes__
    for _ in range(200):
        time.sleep(0.05 * (ray.available_resources().get("CPU") != 1))
    results |= {"actors": len(pids), "free": ray.available_resources()["CPU"]}
    ray.shutdown()
    return results


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    write_shards(folder, "tar", LENGTHS)
    output = folder / "_results"
    env = {**os.environ, **ON_LOOPBACK, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, folder, output], env=env, check=True, timeout=110)
    return json.loads(output.read_text())


def test_a_killed_actor_restarts_and_the_order_is_that_of_processes(results):
    assert results["killed"] == results["processes"] and results["actors"] == 4
    assert sorted(flat(results["killed"])) == all_ids(LENGTHS)


def test_the_state_is_exact(results):
    assert results["resumed"] == results["processes"][5:]


def test_a_partitioned_recipe_gives_the_same_on_actors_and_goes_on_without_them(results):
    resumed_run, undisturbed = results["recipe"]
    assert resumed_run == undisturbed and len(undisturbed) > 50


def test_errors_arrive_with_their_traceback(results):
    assert "in <lambda>" in results["notes"][-1] and "ray.init()" in results["too early"]


def test_no_actor_is_left(results):
    assert results["free"] == 1


if __name__ == "__main__":
    with open(sys.argv[2], "w") as output:
        json.dump(on_ray(sys.argv[1]), output)
