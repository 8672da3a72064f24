"""Only those who have the token join a cluster, and nobody else can read what crosses its network."""

import hashlib
import os
import re
import resource
import stat
import struct
import subprocess
from pathlib import Path

import psutil
import pytest
import tiny_models
from hosts import FFN, HEADLESS, PROMPT, TOKEN, Site, error_of, run, stop
from rank_processes import rank_pids, ranks
from scoring import complete
from serving import DEADLINE_S, Server

NO_TOKEN = {"CLEAVE_CLUSTER_TOKEN": ""}
# As OpenSSL's own client and server take our key.
KEY = ("-tls1_3", "-psk_identity", "cleave", "-psk", hashlib.sha256(TOKEN.encode()).hexdigest())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.build("qwen3_moe", tmp_path_factory.mktemp("model"))


def user(home):
    return NO_TOKEN | {"HOME": str(home), "XDG_STATE_HOME": ""}


def test_without_a_token_only_the_same_user_can_join(site, colocated, tmp_path):
    server = site.front_end(env=user(tmp_path / "owner")).await_log("waiting for")
    file = tmp_path / "owner/.local/state/cleave/cluster-token"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert re.fullmatch(r"[0-9a-f]{64}\n", file.read_text())
    assert list(file.parent.iterdir()) == [file]

    assert "token is not ours" in error_of(site.member(*FFN, env=user(tmp_path / "stranger")))
    member = site.member(*FFN, env=user(tmp_path / "owner"))
    assert complete(server.await_ready(), PROMPT, 8) == colocated
    assert file.read_text().strip() not in server.log + member.log
    stop(server, member)


def test_commands_that_start_together_agree_on_the_file(site, tmp_path):
    members = [site.member(*FFN, "--local-ranks", 1, env=user(tmp_path)) for _ in range(2)]
    stop(site.front_end("--ffn-ranks", 2, env=user(tmp_path)).await_ready(), *members)


def test_a_token_may_keep_its_line_ending(site):
    member = site.member(*FFN, env={"CLEAVE_CLUSTER_TOKEN": f"{TOKEN}\r\n"})
    stop(site.front_end().await_ready(), member)


@pytest.mark.parametrize(("text", "mode"), [("secret", 0o640), ("\n", 0o600)])
def test_a_token_file_that_keeps_nobody_out_is_refused(site, tmp_path, text, mode):
    (file := tmp_path / "cleave/cluster-token").parent.mkdir()
    file.write_text(text)
    file.chmod(mode)
    assert str(file) in error_of(site.front_end(env=NO_TOKEN | {"XDG_STATE_HOME": str(tmp_path)}))


def test_a_home_that_cannot_hold_the_file_is_named(site):
    error = error_of(site.front_end(env=user(os.devnull)))
    assert "CLEAVE_CLUSTER_TOKEN" in error
    assert os.devnull in error


def test_openssls_client_gets_forward_secrecy_and_is_told_our_version(site):
    server = site.front_end().await_log("waiting for")
    command = ("openssl", "s_client", "-connect", f"127.0.0.1:{site.port}", "-ign_eof", *KEY)
    said = subprocess.run(
        command, input=struct.pack("<I3s", 3, b"999"), capture_output=True, timeout=DEADLINE_S
    )
    assert b"Reused, TLSv1.3, Cipher is TLS_AES_128_GCM_SHA256" in said.stdout
    assert re.search(rb"Temp Key|Negotiated TLS1.3 group", said.stdout)
    server.await_log("its protocol version is 999")


def test_a_host_does_not_join_a_server_that_shows_a_certificate(site, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = ("-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=127.0.0.1")
    run("openssl", "req", *request, "-keyout", key, "-out", certificate)
    command = ("openssl", "s_server", "-accept", f"127.0.0.1:{site.port}", "-key", key, "-cert", certificate)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as impostor:
        try:
            error = error_of(site.member(*FFN, env={"SSL_CERT_FILE": str(certificate)}))
        finally:
            impostor.kill()
    assert "certificate verify failed" in error


def test_the_network_shows_no_row_no_prompt_and_no_open_port(build_dir, folder, colocated, network, tmp_path):
    """The prompt crosses to a headless replica, and its rows cross back."""
    with network.tapped(tmp_path / "frames"), Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end("--local-ranks", 0, machine=network.machines[0])
        members = [
            site.member(*HEADLESS, machine=network.machines[1]),
            site.member(*FFN, machine=network.machines[0]),
        ]
        assert complete(server.await_ready(), PROMPT, 8) == colocated
        transports = [rank["transports"] for rank in ranks(server)]
        listening = [run(*machine, "ss", "-Hltnp") for machine in network.machines[:2]]
        stop(server, *members)
    frames = (tmp_path / "frames").read_bytes()
    assert len(frames) > 50_000
    secrets = (b"CLVI\x01", b"CLVR\x01", struct.pack("<4i", *PROMPT[:4]), b"hidden_size", TOKEN.encode())
    assert [secret for secret in secrets if secret in frames] == []
    assert transports == [["tls"]] * 2
    assert "cleave-" not in "".join(listening)


def test_a_bad_port_range_is_named(refusal, folder):
    error = refusal(folder, "--transport", "tls", "--rank-timeout", 1, env={"UCX_TCP_PORT_RANGE": "9-1"})
    assert "UCX_TCP_PORT_RANGE is '9-1'" in error


def test_links_take_turns_in_a_narrow_port_range(build_dir, folder, colocated, site):
    flags = ("--transport", "tls", "--ffn-ranks", 2, "--data-parallel-size", 2)
    with Server(build_dir, folder, *flags, env={"UCX_TCP_PORT_RANGE": str(site.port)}) as server:
        assert complete(server, PROMPT, 8) == colocated
        sockets = psutil.Process(rank_pids(server)["ffn rank 1"]).net_connections()
        assert [socket.laddr.port for socket in sockets] == [site.port] * 2


def test_the_log_says_when_both_ends_have_rdma(build_dir, folder, network):
    for machine in (0, 2):
        network.add_rdma_port(machine)
    with Site(build_dir, folder, network.address(0)) as site:
        server = site.front_end("--ffn-ranks", 2, machine=network.machines[0])
        members = [site.member(*FFN, "--local-ranks", 1, machine=each) for each in network.machines[1:]]
        (line,) = (line for line in server.await_ready().log.splitlines() if "RDMA" in line)
        assert network.address(2) in line
        assert "--transport ucx" in line
        stop(server, *members)


def test_rdma_gets_all_the_locked_memory_that_it_may_and_the_rest_is_named(build_dir, folder, network):
    network.add_rdma_port(0)
    hard = min(limit for limit in (1 << 20, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]) if limit >= 0)
    machine = (*network.machines[0], "prlimit", f"--memlock=0:{hard}")
    with Site(build_dir, folder) as site:
        server = site.front_end("--transport", "ucx", "--ffn-ranks", 1, "--role", "all", machine=machine)
        for pid in rank_pids(server.await_ready()).values():
            assert re.search(rf"locked memory +{hard} +{hard} ", Path(f"/proc/{pid}/limits").read_text())
        assert "ulimit -l" in server.log
        stop(server)
