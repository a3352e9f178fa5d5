"""A short run of tools/fuzz/checkpoint.py, with seeded mutations in place of atheris."""

import random
import runpy
from pathlib import Path

import pytest

HARNESS = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "fuzz" / "checkpoint.py"))
fuzz_one = HARNESS["fuzz_one"]
N_MUTANTS = 1000


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return HARNESS["seed_inputs"](tmp_path_factory.mktemp("seeds") / "seed")


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        position = rng.randrange(len(data))
        nearby = bytes([(data[position] + rng.choice([-1, 1])) % 256])
        data[position : position + 1] = rng.choice([nearby, nearby, rng.randbytes(1), b"\0", b"", b"\xff" * 9 + b"\1"])
    return bytes(data)


def test_the_harness_repairs_checksums(seeds, tmp_path):
    for seed in seeds:
        spec, shard, index = seed.split(HARNESS["SEPARATOR"], 2)
        changed = HARNESS["SEPARATOR"].join([spec, shard[:-1] + b"?", index])
        assert fuzz_one(changed, tmp_path / "fuzzed") == fuzz_one(seed, tmp_path / "fuzzed") > 0


def test_mutants_are_read_or_refused(seeds, tmp_path):
    rng = random.Random(0)
    n_readable = sum(fuzz_one(mutate(rng.choice(seeds), rng), tmp_path / "fuzzed") > 0 for _ in range(N_MUTANTS))
    assert 0.1 < n_readable / N_MUTANTS < 0.9
