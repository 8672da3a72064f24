"""What this machine and this build can run, found without asking Cleave."""

import functools
from pathlib import Path

AVX2 = {"avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"}
ISA_FLAGS = {
    "portable": set(),
    "avx2": AVX2,
    "avxvnni": AVX2 | {"avx_vnni"},
    "avx512": AVX512,
    "avx512bf16": AVX512 | {"avx512_bf16"},
    "neondot": {"asimddp"},
}


def has_isa(isa):
    return ISA_FLAGS[isa] <= set(Path("/proc/cpuinfo").read_text().split())


@functools.cache
def has_sanitizer(build_dir, name):
    return f"__{name}_init".encode() in (build_dir / "cleave").read_bytes()


def is_sanitized(build_dir):
    return has_sanitizer(build_dir, "asan") or has_sanitizer(build_dir, "tsan")
