"""The whole contract over random programs, at each size of pool. docs/stress.md has the method."""

import pytest

from tests.engine.harness import WORKER_COUNTS
from weftline.tools.stress import driver, flood
from weftline.tools.stress.generator import Sizes, generate

LENGTH = 500

at_every_size = pytest.mark.parametrize("workers", WORKER_COUNTS)


@at_every_size
@pytest.mark.parametrize("seed", range(3))
def test_a_random_program_follows_the_model(workers, seed):
    assert driver.run(generate(10 * workers + seed, Sizes(workers), length=LENGTH)) > LENGTH / 4


@pytest.mark.parametrize("mode", ["naive", "shuffle"])
@pytest.mark.parametrize("seed", range(3))
def test_it_does_so_in_the_other_modes(mode, seed):
    assert driver.run(generate(seed, Sizes(), mode=mode, length=LENGTH)) > LENGTH / 4


@at_every_size
def test_racing_pushes_take_effect_in_one_order(workers):
    assert driver.run(generate(workers, Sizes(workers), racing=True, length=LENGTH)) > LENGTH / 4


@at_every_size
def test_a_long_backlog_gives_the_serial_result(workers):
    assert flood.run(flood.Flood(workers, 50_000, 64, workers, devices=3)) == 50_000
