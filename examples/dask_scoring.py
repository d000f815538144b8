"""Corrects a large array of scores on Dask: python examples/dask_scoring.py SHIELD SCORES.npy OUT.npy"""

import sys

import dask.array as da
import numpy as np
import torch
from dask.distributed import Client, LocalCluster

import shieldc

if __name__ == "__main__":
    shield = shieldc.load(sys.argv[1])  # It pickles, so Dask can send it to the workers.
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        scores = da.from_array(np.load(sys.argv[2]), chunks=(10_000, -1))  # Whole rows in every chunk.
        np.save(sys.argv[3], scores.map_blocks(lambda rows: shield(torch.tensor(rows)).numpy(), meta=scores).compute())
