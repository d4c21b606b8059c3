"""Which CUDA runtime is loaded and what is said without one, with NVIDIA's own and the stand-in."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_S, SOURCE

STANDIN = BUILD / "testbin" / "standin"
DRIVER = STANDIN / "libcuda.so.1"
IN_PIP = {12: "nvidia/cuda_runtime", 13: "nvidia/cu13"}
PACKAGES = "lib/python3.11/site-packages"


def find_devices(*libraries, program=BUILD / "testbin" / "find_devices", **variables):
    """The answer, and the log."""
    kept = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    result = subprocess.run(
        [program, *libraries],
        env=kept | {"NT_LOG": "info", "CUDA_HOME": "/nowhere"} | variables,
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
        check=True,
    )
    return result.stdout.strip(), result.stderr


def from_pip(major):
    directory = Path(sysconfig.get_path("purelib"), IN_PIP[major])
    if not (directory / "lib" / f"libcudart.so.{major}").exists():
        pytest.skip(f"pip's CUDA {major} runtime is not installed")
    return directory


def install(prefix, major, source=STANDIN):
    """Puts a runtime where pip would."""
    path = prefix / PACKAGES / IN_PIP[major] / "lib" / f"libcudart.so.{major}"
    path.parent.mkdir(parents=True)
    path.symlink_to(source / path.name)
    return path


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a driver")
@pytest.mark.parametrize("major", IN_PIP)
def test_nvidias_runtime_loads_and_reports_the_missing_driver(tmp_path, major):
    path = install(tmp_path, major, from_pip(major) / "lib")
    answer, _ = find_devices(NT_DEVICE="cuda", VIRTUAL_ENV=tmp_path)
    assert f"no NVIDIA driver is installed (runtime {major}." in answer
    assert str(path) in answer


@pytest.mark.parametrize("major", IN_PIP)
def test_our_declarations_are_nvidias(tmp_path, major):
    # The macros of this header come with the compiler's package.
    (tmp_path / "crt").mkdir()
    empty = "__host__ __device__ __device_builtin__ __cudart_builtin__ CUDARTAPI CUDARTAPI_CDECL"
    macros = [*empty.split(), "__align__(n)", "__builtin_align__(n)", "__annotate__(a)"]
    (tmp_path / "crt/host_defines.h").write_text("".join(f"#define {name}\n" for name in macros))
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", f"-I{SOURCE}"]
    command += ["-isystem", from_pip(major) / "include", "-isystem", tmp_path]
    subprocess.run([*command, Path(__file__).with_name("check_cuda_api.c")], check=True)


@pytest.mark.parametrize("name", ["libcudart.so.12", "libcudart-9335f6a2.so.12"])
def test_the_runtime_in_the_process_comes_first(tmp_path, name):
    install(tmp_path, 13)
    loaded = shutil.copy(STANDIN / "libcudart.so.12", tmp_path / name)
    answer, log = find_devices(loaded, VIRTUAL_ENV=tmp_path)
    assert answer == "2 of cuda"
    assert f"runtime 12.0, {loaded}" in log


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_pips_runtime_comes_before_the_systems(tmp_path, variable):
    path = install(tmp_path, 12)
    _, log = find_devices(LD_LIBRARY_PATH=STANDIN, **{variable: tmp_path})
    assert f"runtime 12.0, {path}" in log


def test_an_installed_package_finds_the_runtime_beside_it(tmp_path):
    path = install(tmp_path, 12)
    ours = tmp_path / PACKAGES / "nettensors/lib"
    (ours / "nettensors").mkdir(parents=True)
    shutil.copy(BUILD / "lib/nettensors/cuda.so", ours / "nettensors")
    _, log = find_devices(DRIVER, program=shutil.copy(BUILD / "testbin/find_devices", ours))
    assert f"runtime 12.0, {path}" in log


def test_python_finds_the_runtime_of_an_environment_that_is_not_activated(tmp_path):
    path = install(tmp_path, 12)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(BUILD / "testbin/find_devices")
    _, log = find_devices(DRIVER, program=tmp_path / "bin/python3")
    assert f"runtime 12.0, {path}" in log


@pytest.mark.parametrize(("driver", "runtime"), [("13000", "13.0"), ("12040", "12.0")])
def test_the_newest_runtime_that_the_driver_serves_is_used(driver, runtime):
    answer, log = find_devices(LD_LIBRARY_PATH=STANDIN, NT_STANDIN_DRIVER=driver)
    assert answer == "2 of cuda"
    assert f"runtime {runtime}, " in log


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"NT_STANDIN_DRIVER": "11080"}, "the NVIDIA driver is for CUDA 11.8, which is too old"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "no CUDA-capable device is detected"),
    ],
)
def test_with_a_driver_a_failure_is_an_error_and_never_opencl(variables, cause):
    answer, _ = find_devices(LD_LIBRARY_PATH=STANDIN, **variables)
    assert answer.startswith(f"there is no cuda device: {cause}")


def test_with_no_runtime_it_says_how_to_get_one(tmp_path):
    for major in IN_PIP:
        (tmp_path / f"libcudart.so.{major}").touch()  # hides the system's
    answer, _ = find_devices(DRIVER, LD_LIBRARY_PATH=tmp_path)
    assert "there is no libcudart.so.12 or 13: pip install" in answer
