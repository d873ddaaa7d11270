"""The recipe of the docs gives the CPU's forecasts."""

import json
from importlib.util import find_spec

import pytest
from recipes import recipes
from support import needs_sim

pytestmark = pytest.mark.skipif(not find_spec("darts"), reason="`nox -s darts` installs it")
BEFORE = """
import sys, numpy, darts, torchvet
series = darts.TimeSeries.from_values(numpy.sin(numpy.arange(60) / 3))
scope = torchvet.workarounds(sys.argv[1], [], sys.argv[2:])
scope.__enter__()
"""
AFTER = "print('forecasts', [value for one in forecasts for value in one.values().flatten().tolist()])"


def forecasts(project, backend, *on_cpu):
    [recipe] = [one for one in recipes("frameworks.md", backend=backend) if "darts" in one]
    run = project.python(project.write("forecast.py", BEFORE, recipe, AFTER), backend, *on_cpu)
    assert run.status == 0, run.output
    return json.loads(run.output.rpartition("forecasts")[2].splitlines()[0])


@pytest.fixture(scope="module")
def expected(shared_project):
    return forecasts(shared_project, "cpu")


@needs_sim
def test_on_sim(project, expected):
    assert forecasts(project, "sim") == pytest.approx(expected, abs=0.01)


@pytest.mark.skipif(not find_spec("torchvulkan"), reason="it needs torchvulkan")
def test_on_vulkan_which_has_no_lstm(project, expected):
    assert forecasts(project, "vulkan", "lstm") == pytest.approx(expected, abs=0.01)
