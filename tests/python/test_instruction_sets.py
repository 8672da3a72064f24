"""One x86-64 binary runs on any x86-64 processor, with the kernels that suit it."""

import platform
import re
import shutil
import subprocess

import pytest
import tiny_models
from machine import ISA_FLAGS, has_isa, is_sanitized
from marks import slow
from scoring import MODES, complete
from serving import Command, Server

QEMU = "qemu-x86_64"
ISA_OF_PROCESSOR = {"Nehalem": "portable", "Haswell": "avx2"}

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86-64's instruction sets")


@pytest.fixture
def emulating(build_dir):
    """Gives the options that run a Command, and the ranks that it starts, on another processor."""
    if not shutil.which(QEMU):
        pytest.skip(f"{QEMU} is not installed")
    if is_sanitized(build_dir):
        pytest.skip("a sanitizer's shadow memory does not fit in qemu")

    def options(processor, isa=""):
        launcher = (QEMU, "-cpu", processor)
        return {"launcher": launcher, "env": {"CLEAVE_RANK_LAUNCHER": " ".join(launcher), "CLEAVE_ISA": isa}}

    return options


def isas_of(server):
    return [rank["isa"] for rank in server.get("/v1/cluster")["ranks"]]


@pytest.mark.parametrize("mode", [mode if mode in {"default", "int8"} else slow(mode) for mode in MODES])
@pytest.mark.parametrize(("processor", "isa"), ISA_OF_PROCESSOR.items())
def test_an_older_processor_gets_its_own_kernels_and_their_bits(
    build_dir, tmp_path, emulating, processor, isa, mode
):
    folder = tiny_models.build("mixtral_awkward", tmp_path, storage="BF16")
    arguments = (build_dir, folder, "--ffn-ranks", 1, "--threads", 2, *MODES[mode])
    prompt = tiny_models.prompt(67)
    with Server(*arguments, **emulating(processor)) as server:
        assert isas_of(server) == [isa, isa]
        emulated = complete(server, prompt, 3)
    if not has_isa(isa):
        pytest.skip(f"this CPU has no {isa} to compare with")
    with Server(*arguments, env={"CLEAVE_ISA": isa}) as server:
        assert complete(server, prompt, 3) == emulated


@pytest.mark.parametrize("missing", ["avx2", "fma", "f16c"])
def test_kernels_that_the_processor_lacks_a_part_of_are_refused(build_dir, tmp_path, emulating, missing):
    folder = tiny_models.build("llama", tmp_path)
    options = emulating(f"Haswell,-{missing}", isa="avx2")
    with Command(build_dir, "serve", folder, "--port", 0, **options) as command:
        assert command.wait() == 1
        assert command.errors == ["error: CLEAVE_ISA is 'avx2', but this processor runs only portable"]


@pytest.mark.parametrize("isa", [isa for isa, flags in ISA_FLAGS.items() if "avx2" in flags])
def test_avx_code_cannot_replace_a_shared_function(build_dir, isa):
    """The linker keeps one copy of each inline function, and an AVX one would crash an older processor."""
    paths = list(build_dir.glob(f"src/CMakeFiles/kernels_{isa}.dir/**/*.o"))
    # Mangled names, because a demangled one may begin with its return type.
    command = ["nm", "--defined-only", "--extern-only", "--format=posix", *paths]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[0] for line in listing.splitlines() if not line.endswith(":")]
    namespace = f"6cleave3cpu{len(isa)}{isa}"
    assert {f"_ZN{namespace}8kKernelsE", f"_ZN{namespace}15kIntegerKernelsE"} & set(symbols)
    is_ours = re.compile(rf"(__odr_asan(\.|_gen_))?_ZZ*NK?{namespace}")
    holds_no_code = {"DW.ref.__gxx_personality_v0"}
    assert {name for name in symbols if not is_ours.match(name)} <= holds_no_code
