"""What the tests that watch, stop and kill ranks share."""

import contextlib
from pathlib import Path

import psutil
import tiny_models
from serving import wait_until

LONG_CONTEXT = 50_000


def build_long_model(folder):
    """One whose requests can outlast a test."""
    return tiny_models.build("qwen3_moe", folder, overrides={"max_position_embeddings": LONG_CONTEXT})


def ranks(server):
    return server.get("/v1/cluster")["ranks"]


def rank_pids(server):
    """By the name that errors use, such as "ffn rank 1"."""
    return {f"{rank['role']} rank {rank['index']}": rank["pid"] for rank in ranks(server)}


@contextlib.contextmanager
def stopped(server, name_prefix):
    processes = [
        psutil.Process(pid) for name, pid in rank_pids(server).items() if name.startswith(name_prefix)
    ]
    try:
        for process in processes:
            process.suspend()
        wait_until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes), "ranks to stop")
        yield
    finally:
        for process in processes:
            process.resume()


def start_long_request(server):
    """Returns the stream of a request that is decoding, and has far to go."""
    stream = server.client.completions.create(
        model=server.client.models.list().data[0].id,
        prompt=tiny_models.prompt(5),
        max_tokens=LONG_CONTEXT - 5,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    next(stream)
    return stream


def shared_memory_files():
    """But for Open MPI's, as its benchmark may be running in another worker."""
    return {file for file in Path("/dev/shm").iterdir() if "_segment." not in file.name}
