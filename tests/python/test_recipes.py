"""Every recipe, on a tiny DeepSeek-V4."""

import contextlib
import json
import os
import shutil
import socket

import pytest
import tiny_deepseek
import tiny_models
from hosts import Network
from launching import RECIPES, Api, Script, assert_all_end, free_ports, wait_until_serving
from serving import Server, is_alive, wait_until

V4_FLASH = RECIPES / "deepseek_v4_flash/launch.sh"
TWO_AND_TWO = RECIPES / "2a2f/launch.sh"
# Runs its tasks on this machine, and passes SIGTERM on to them.
SRUN = """#!/usr/bin/env python3
import os, signal, subprocess, sys
options = dict(word.partition("=")[::2] for word in sys.argv[1:sys.argv.index("bash")])
command = sys.argv[sys.argv.index("bash"):]
signal.signal(signal.SIGTERM, lambda *_: [task.terminate() for task in tasks])
ids = range(int(options["--ntasks"]))
tasks = [subprocess.Popen(command, env=os.environ | {"SLURM_PROCID": str(id)}) for id in ids]
sys.exit(max(abs(task.wait()) for task in tasks))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_deepseek.build("deepseek_v4_compressed_tensors", tmp_path_factory.mktemp("tiny v4"))


def colocated_probe(build_dir, model, *flags):
    with Server(build_dir, model, "--ffn-ranks", 0, *flags) as server:
        return Api(server.port).probe()


@pytest.fixture(scope="module")
def expected(build_dir, model):
    return colocated_probe(build_dir, model)


@pytest.fixture
def v4_flash(build_dir, model, tmp_path):
    afd_port, port = free_ports(2)
    usual = {"MODEL_PATH": model, "LOCAL_IP": "127.0.0.1", "NIC_NAME": "lo", "HOME": tmp_path}
    usual |= {"AFD_PORT": afd_port, "ATTENTION_PORT": port}

    def launch(*arguments, **variables):
        return Script(build_dir, V4_FLASH, *arguments, **usual | variables)

    launch.api = Api(port)
    launch.token_file = tmp_path / ".local/state/cleave/cluster-token"
    return launch


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("deepseek_v4_compressed_tensors", "ffn", "attention"), ("deepseek_v4_modelslim", "attention", "ffn")],
)
def test_v4_flash_gives_the_colocated_bits_on_16_ranks(build_dir, v4_flash, tmp_path, name, first, second):
    folder = tiny_deepseek.build(name, tmp_path / "model")
    with contextlib.ExitStack() as stack:
        roles = {first: stack.enter_context(v4_flash(first, MODEL_PATH=folder))}
        wait_until(lambda: roles[first].log, "the first role to wait")
        roles[second] = stack.enter_context(v4_flash(second, MODEL_PATH=folder))
        wait_until_serving(roles["attention"], roles["ffn"])
        assert v4_flash.api.count_ready_ranks() == {"attention": 8, "ffn": 8}
        assert v4_flash.api.ask("/v1/models")["data"][0]["id"] == "deepseek_v4_flash"
        assert v4_flash.api.probe() == colocated_probe(build_dir, folder, "--wire-quant", "int8")

        assert v4_flash.token_file.stat().st_mode & 0o777 == 0o600
        logs = roles["attention"].log + roles["ffn"].log
        assert v4_flash.token_file.read_text() not in logs
        assert "no W8A8" not in logs
        roles["attention"].process.terminate()
        assert_all_end(*roles.values())


def test_roles_that_start_together_make_one_token(v4_flash, tmp_path):
    printer = tmp_path / "print-token"
    printer.write_text('#!/bin/sh\nprintf %s "$CLEAVE_CLUSTER_TOKEN"\n')
    printer.chmod(0o700)
    with contextlib.ExitStack() as stack:
        scripts = [stack.enter_context(v4_flash("ffn", CLEAVE=printer)) for _ in range(6)]
        assert_all_end(*scripts)
        assert {script.output for script in scripts} == {v4_flash.token_file.read_text()}
    assert len(v4_flash.token_file.read_text()) == 64
    assert list(v4_flash.token_file.parent.iterdir()) == [v4_flash.token_file]


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        (["--help"], {}, 0, "usage"),
        ([], {}, 2, "usage"),
        (["both"], {}, 2, "usage"),
        (["ffn", "more"], {}, 2, "usage"),
        (["ffn"], {"LOCAL_IP": ""}, 1, "set LOCAL_IP"),
        (["ffn"], {"MODEL_PATH": "/nowhere"}, 1, "/nowhere/config.json does not exist"),
        (["ffn"], {"NIC_NAME": "absent0"}, 1, "no such interface"),
        (["ffn"], {"LOCAL_IP": "127.0.0.2"}, 1, "does not have the address"),
        (["ffn"], {"AFD_HOST": "127.0.0.2"}, 1, "CLEAVE_CLUSTER_TOKEN on both machines"),
    ],
)
def test_v4_flash_checks_its_input(v4_flash, arguments, variables, status, message):
    with v4_flash(*arguments, **variables) as script:
        assert script.wait() == status
        assert message in script.output + script.log


def test_v4_flash_refuses_another_model(v4_flash, tmp_path):
    with v4_flash("ffn", MODEL_PATH=tiny_models.build("qwen3_moe", tmp_path / "other")) as script:
        assert script.wait() == 1
        assert "'qwen3_moe'" in script.errors[0]


def test_v4_flash_refuses_a_token_that_others_can_read(v4_flash, tmp_path):
    (tmp_path / "token").write_text("secret")
    (tmp_path / "token").chmod(0o644)
    with v4_flash("ffn", TOKEN_FILE=tmp_path / "token") as script:
        assert script.wait() == 1
        assert "only you can read" in script.errors[0]


@pytest.fixture
def two_and_two(build_dir, model, tmp_path):
    afd_port, port = free_ports(2)
    usual = {"MODEL_PATH": model, "LOG_DIR": tmp_path, "AFD_PORT": afd_port, "API_PORT": port}

    def launch(**variables):
        return Script(build_dir, TWO_AND_TWO, **usual | variables)

    launch.port = port
    return launch


def test_2a2f_smoke(two_and_two):
    with two_and_two(SMOKE=1, API_KEY="secret", EXTRA_ARGS="--served-model-name smoked") as script:
        assert script.wait() == 0, script.log
        assert not script.live_pids()
        reply = json.loads(script.output)
        assert reply["model"] == "smoked"
        assert reply["usage"]["completion_tokens"] > 0


def test_2a2f_serves_until_it_is_stopped(two_and_two, expected):
    with two_and_two() as script:
        wait_until_serving(script)
        api = Api(two_and_two.port)
        assert api.count_ready_ranks() == {"attention": 2, "ffn": 2}
        assert api.probe() == expected
        script.process.terminate()
        assert script.wait() == 0
        assert not script.live_pids()


def test_2a2f_reports_a_role_that_fails(two_and_two):
    with socket.create_server(("127.0.0.1", two_and_two.port)), two_and_two() as script:
        assert script.wait() == 1
        assert str(two_and_two.port) in script.errors[0]
        assert not script.live_pids()


def test_mpirun(build_dir, model, expected):
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    # mpirun listens on every interface, so it gets a closed network. There the ranks need their token too.
    launch = (RECIPES / "mpi/launch.sh", model, ",".join([Network.address(0)] * 3), "--data-parallel-size", 2)
    with Network(1) as network, Script(build_dir, *network.machines[0], *launch, **as_root) as job:
        wait_until_serving(job)
        api = Api(8000, network.machines[0])
        assert api.count_ready_ranks() == {"attention": 2, "ffn": 2}
        assert api.probe() == expected
        pids = [rank["pid"] for rank in api.ranks()]
        job.process.terminate()
        job.wait()
        wait_until(lambda: not any(map(is_alive, pids)), "the ranks to end")


def test_slurm_job_with_a_stand_in_for_srun(build_dir, model, expected, tmp_path):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o700)
    spooled = shutil.copy(RECIPES / "slurm/job.sh", tmp_path)
    slurm = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_NTASKS": 4, "SLURMD_NODENAME": "127.0.0.1"}
    afd_port, port = free_ports(2)
    with Script(build_dir, spooled, model, "--port", port, "--afd-port", afd_port, **slurm) as job:
        wait_until_serving(job)
        assert Api(port).count_ready_ranks() == {"attention": 1, "ffn": 3}
        assert Api(port).probe() == expected
        job.process.terminate()
        assert_all_end(job)
