"""Tiny Qwen3.5, GLM-5 and Kimi models, in their published forms, against what transformers computed."""

import functools

import pytest
import tiny_hybrids
from oracle_checks import EACH_ISA, assert_matches_transformers, assert_top_token_stays_close
from scoring import MODES, recorded
from serving import Server
from tiny_hybrid_configs import FLOAT_CONFIGS
from tiny_hybrids import MODELS


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: tiny_hybrids.build(name, tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", MODELS)
def test_recorded_values_are_for_todays_model(name):
    assert recorded(name)["fingerprint"] == tiny_hybrids.fingerprint(name), f"run tools/oracle {name}"


@pytest.mark.parametrize("isa", EACH_ISA)
@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_transformers(build_dir, folder_of, name, isa):
    with Server(build_dir, folder_of(name), *MODES["float32"], env={"CLEAVE_ISA": isa}) as server:
        assert_matches_transformers(server, name)
        assert "warning" not in server.log
        assert "left out" not in server.log


@pytest.mark.parametrize("name", MODELS)
def test_the_fast_path_stays_close(build_dir, folder_of, name):
    with Server(build_dir, folder_of(name)) as server:
        assert_top_token_stays_close(server, name)


@pytest.mark.parametrize("mode", ["float16", "int8"])
@pytest.mark.parametrize("name", FLOAT_CONFIGS)
def test_other_rounded_modes_stay_close(build_dir, folder_of, name, mode):
    with Server(build_dir, folder_of(name), *MODES[mode]) as server:
        assert_top_token_stays_close(server, name)
