"""The checks of a card, by part. Each is one command, whose status says whether it has passed."""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpu_cases import CARD_CASES

HERE = Path(__file__).resolve().parent
CONFIGS = HERE.parents[1] / "bench"
CORES = len(os.sched_getaffinity(0))
# One or two for each family of kernels, as the sanitizer is too slow for the whole suite.
SANITIZED_TESTS = [
    "DeviceOps.AttentionOfOneTokenMatchesFloat64AfterManyPages",
    "DeviceOps.AttentionReadsKeysAndValuesAsTheCacheRoundsThem",
    "DeviceOps.ChoiceOfExpertsMatchesFloat64AndGivesTiesToTheLowerIndex",
    "DeviceOps.CombineGivesTheBitsOfAPlainSumInRouteOrder",
    "DeviceOps.DispatchRoundsToInt8WithAScaleForEachRow",
    "DeviceOps.GatedPoolMatchesFloat64WithTheSameBitsInAnyChunks",
    "DeviceOps.QuantizedExpertsMatchFloat64",
    "DeviceOps.QuantizedLinearMatchesFloat64",
    "DeviceOps.RmsNormMatchesFloat64",
    "DeviceOps.HyperConnectionsFollowTheirCoefficients",
    "LatentAttention.MatchesFloat64AtThePublishedWidths",
    "OnAGpu.ASeedSamplesTheTokenThatTheHostWould",
    "OnAGpu.ATableOfExpertsRunsPendingRoutesAsTheHostWould",
    "OnAGpu.CompressedAttentionMatchesACpu",
    "OnAGpu.GroupedQueryAttentionMatchesACpu",
    "OnAGpu.HyperConnectionsMatchACpu",
    "OnAGpu.NormAndRopeInOneKernelMatchACpu",
    "OnAGpu.MatmulsThatShareAnInputMatchACpuAtEveryHeight",
]


@dataclass(frozen=True)
class Check:
    name: str
    command: list
    limit_s: float = 60
    measures: bool = False  # it then has the machine to itself, and its output is shown
    obstacle: str = ""  # why it cannot run here


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr}")
    return done.stdout


def lack_of(program):
    return "" if shutil.which(program) else f"there is no {program}"


def gpu_tests():
    output_of("gpu_bench", "--count")  # it fails without a GPU, where the tests would only be skipped
    names, suite = [], ""
    for indent, word in re.findall(r"^( *)(\S+)", output_of("gpu_test", "--gtest_list_tests"), re.MULTILINE):
        if indent:
            names.append(suite + word)
        else:
            suite = word
    return names


def machine():
    for program in ("nvidia-smi", "lscpu"):
        yield Check(f"machine/{program}", [program], measures=True, obstacle=lack_of(program))


def suites():
    for test in gpu_tests():
        yield Check(f"suites/{test}", ["gpu_test", f"--gtest_filter={test}"])


def models():
    for case in CARD_CASES:
        obstacle = "there is no UCX" if "ucx" in case.flags and not ctypes.util.find_library("ucp") else ""
        yield Check(f"models/{case}", [sys.executable, HERE / "serve.py", str(case)], obstacle=obstacle)


def failover():
    for role in ("attention", "ffn"):
        yield Check(f"failover/{role}", [sys.executable, HERE / "serve.py", "--kill", role])


def sanitizer():
    tests = [test for test in gpu_tests() if test.partition("/")[0] in SANITIZED_TESTS]
    for tool in ("memcheck", "racecheck"):
        launcher = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "5"]
        for test in tests:
            command = [*launcher, "gpu_test", f"--gtest_filter={test}"]
            yield Check(f"sanitizer/{tool}/{test}", command, obstacle=lack_of(launcher[0]))


def speed():
    yield Check("speed/kernels", ["gpu_bench"], measures=True)


def bench_model(name, model, flags):
    command = ["cleave", "bench", "model", CONFIGS / model, "--load-format", "dummy", *flags.split()]
    return Check(name, command, limit_s=180, measures=True)


def v4():
    # The first case of each kind warms up, which costs less than running all twice. Sequences decode while
    # later ones prefill, so the steps must far outnumber those of the prefills for a batch to stay full.
    usual = "--device cuda --decode-context 4096 --warm-ups 0 --repeats 1 --prefill 2048,2048"
    in_ram = "--ffn-device cpu --decode 1,1,8 --decode-steps 128"
    for name, model, experts, flags in [
        ("slice-colocated", "v4_flash_slice", 256, "--ffn-ranks 0 --decode 1,1,32 --decode-steps 512"),
        ("slice-cpu-experts", "v4_flash_slice", 256, f"{in_ram} --gpu-expert-memory 0"),
        ("slice-resident-experts", "v4_flash_slice", 256, f"{in_ram} --gpu-expert-memory 5G"),
        ("43-layers", "v4_flash", 64, "--ffn-ranks 0 --decode 1,1 --decode-steps 64"),
    ]:
        yield bench_model(
            f"v4/{name}", model, f'{usual} {flags} --hf-overrides {{"n_routed_experts":{experts}}}'
        )


def cpu():
    # The median of three runs leaves out the cold one, and more threads afford more steps.
    cases = "--prefill 512 --decode 1,8 --warm-ups 0 --repeats 3"
    for model, flags in [("qwen3_30b_slice", "--quantization int8"), ("v4_flash_slice", "")]:
        for threads in (count for count in (16, 8, 4, 2, 1) if count <= CORES):
            sizes = f"--threads {threads} --decode-steps {4 * threads}"
            yield bench_model(f"cpu/{model}/{threads}", model, f"{cases} {sizes} {flags}")


PARTS = {part.__name__: part for part in (machine, suites, models, failover, sanitizer, speed, v4, cpu)}
