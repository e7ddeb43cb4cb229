"""Runs the lanes of a JSON batch on a fresh HyperQueue with 8 cores, and prints the seconds that they took."""

import graphlib
import json
import sys
import tempfile
import time
from pathlib import Path

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig


def seconds(client, lanes, stamp):
    """HyperQueue's client polls for the end once a second, so a last task notes the time instead."""
    job, tasks = Job(), {}
    needs = {name: lane.get("needs", []) for name, lane in lanes.items()}
    for name in graphlib.TopologicalSorter(needs).static_order():
        before = [tasks[need] for need in needs[name]]
        tasks[name] = job.program(lanes[name]["run"], deps=before, stdout=None, stderr=None)
    leaves = set(tasks).difference(*needs.values())
    job.program(["date", "+%s.%N"], deps=[tasks[name] for name in leaves], stdout=str(stamp), stderr=None)
    began = time.time()
    client.wait_for_jobs([client.submit(job)])
    return float(stamp.read_text()) - began


folder = Path(tempfile.mkdtemp())
with LocalCluster(str(folder), WorkerConfig(cores=8)) as cluster:
    hyperqueue = cluster.client()
    # This one waits for the worker to connect.
    seconds(hyperqueue, {"first": {"run": ["/bin/true"]}}, folder / "first")
    print(seconds(hyperqueue, json.loads(Path(sys.argv[1]).read_text())["lanes"], folder / "end"), flush=True)
