"""Adds up 1 to 1000 on a Dask cluster of one worker, then two, then one. Every worker gets a part."""

import os
import time

from dask.distributed import Client
from dask_yarn import YarnCluster


def add(numbers: range) -> tuple:
    return sum(numbers), os.environ["CONTAINER_ID"]


def add_on_every_worker(client: Client, count: int) -> None:
    while len(client.nthreads()) != count:
        time.sleep(0.1)
    parts = [
        client.submit(add, range(1 + offset, 1001, count), workers=[worker], pure=False)
        for offset, worker in enumerate(client.nthreads())
    ]
    sums, containers = zip(*client.gather(parts))
    print(f"sum {sum(sums)}, in containers: {len(set(containers))}")


with YarnCluster(
    environment="environment.tar.gz",
    deploy_mode="remote",
    worker_memory="512MiB",
    scheduler_memory="512MiB",
) as cluster, Client(cluster, timeout=600) as client:
    for workers in (1, 2, 1):
        cluster.scale(workers)
        add_on_every_worker(client, workers)
