"""One of two processes that share an accelerated trunk. It prints its share's error."""

import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import legacy_kernels
from legacy_kernels import emulator
from legacy_kernels.alphafold import draws, seeded
from legacy_kernels.alphafold.job import Job
from legacy_kernels.commands.check.model import Case
from legacy_kernels.ffi import accuracy


def main(address, index):
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
    emulator.register(75)
    case = Case(Job(16, "monomer", 5, 35, False, "older"), draws.Live(), blocks=1)
    arguments = case.arguments()

    def pair(*arguments):
        return seeded.trunk(case.settings()).apply(*arguments)["pair"]

    expected = np.float64(jax.jit(pair)(*arguments))
    whole = NamedSharding(Mesh(jax.devices(), ("cards",)), PartitionSpec())
    placed = jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, whole, x.__getitem__), arguments
    )
    with legacy_kernels.accelerate(devices=jax.devices()), emulator.counting() as counted:
        (shard,) = jax.block_until_ready(jax.jit(pair)(*placed)).addressable_shards
    assert shard.data.shape == (8, 16, 128)
    assert counted.calls["VoltaTrimulUpdate"] == 4
    print(accuracy.measure([np.asarray(shard.data)], [expected[shard.index]]).error)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
