"""pip install, of scripts/wheel's wheel and of the repository, outside the checkout.

pip gets NumPy, ml_dtypes and the build's back end from the index that the machine has set up.
"""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
import safetensors.numpy
from elftools.elf.elffile import ELFFile

from harness import DEADLINE_S, NOBODY, SOURCE, User, require_program, reserved_port, running_nginx

ROOT = SOURCE / ".tools" / "root"
CA_BUNDLES = {
    "Debian": "/etc/ssl/certs/ca-certificates.crt",
    "Fedora": "/etc/pki/tls/certs/ca-bundle.crt",
    "newer Fedora": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "SUSE": "/etc/ssl/ca-bundle.pem",
    "Void": "/etc/ssl/cert.pem",
}

READ = """
import sys, numpy, nettensors
print(numpy.asarray(nettensors.open(sys.argv[1])["table1"][7, :3]).tolist())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libnettensors.so" in line})
"""


def run(*command, cwd):
    environment = os.environ | {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONPATH": ""}
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=2 * DEADLINE_S
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that changes which are not committed are tested too."""
    git, folder = require_program("git"), tmp_path_factory.mktemp("repository")
    if not (SOURCE / ".git").exists():
        pytest.skip("the source is not a git checkout")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=SOURCE)
    for name in listed.split("\0"):
        if (SOURCE / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, folder / name)
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run(git, *settings, "commit", "--no-gpg-sign", "--no-verify", "-m", "test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    require_program("apt-get")
    folder = tmp_path_factory.mktemp("wheel")
    run(SOURCE / "scripts" / "wheel", folder, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    source = request.getfixturevalue("wheel") if request.param == "wheel" else None
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run(folder / "bin" / "pip", "install", source or f"git+file://{repository}", cwd=folder)
    yield folder
    shutil.rmtree(folder)


def test_the_wheel_has_its_types_and_one_core_for_every_python(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "-cp311-abi3-" in wheel.name
    assert {"nettensors/py.typed", "nettensors/_native.pyi"} <= set(names)
    assert [name for name in names if "libnettensors.so" in name] == [
        "nettensors/lib/libnettensors.so.0"
    ]


def test_the_wheel_needs_only_glibc_and_shares_no_symbol_of_its_libraries(wheel):
    assert re.search(r"-manylinux_2_([12]\d|3[0-5])_", wheel.name)
    archive = zipfile.ZipFile(wheel)
    contents = [(os.path.basename(name), archive.read(name)) for name in archive.namelist()]
    binaries = {name: data for name, data in contents if data.startswith(b"\x7fELF")}
    assert {"nt", "libnettensors_preload.so", "curl.so", "cuda.so", "opencl.so"} <= set(binaries)
    for name, data in binaries.items():
        elf = ELFFile(io.BytesIO(data))
        needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
        needed -= {"libnettensors.so.0", "libOpenCL.so.1" if name == "opencl.so" else ""}
        assert all(re.match(r"lib(c|m|gcc_s)\.so|ld-linux", each) for each in needed), name
        symbols = [symbol.name for symbol in elf.get_section_by_name(".dynsym").iter_symbols()]
        foreign = re.compile("curl_|SSL_|EVP_|OPENSSL_|json_|XXH|inflate|crc32")
        assert not list(filter(foreign.match, symbols)), name

    notices = [data for name, data in contents if name not in binaries]
    for holder in ("Daniel Stenberg", "OpenSSL Project", "Lehtinen", "Collet", "Adler", "Evans"):
        assert any(holder.encode() in text for text in notices), holder


def test_open_and_nt_run_work(venv, user, served):
    url, path, _ = served
    nt, python = venv / "bin" / "nt", venv / "bin" / "python"
    wanted = user(python, "-c", READ, path).decode().splitlines()[0]
    for prefix in ([], [nt, "run", "--"]):
        values, cores = user(*prefix, python, "-c", READ, url).decode().splitlines()
        assert values == wanted
        assert [core.startswith(str(venv)) for core in cores.split()] == [True]
    assert user(nt, "run", "--", "head", "-c", "5000", url) == path.read_bytes()[:5000]


def test_nt_leaves_no_trace_of_python(venv, nt):
    user = User(nt, "auto")
    del user.env["LANG"]
    command = (venv / "bin" / "nt", "run", "--")
    assert b"LC_CTYPE" not in user(*command, "env")
    ignored = int(user(*command, "grep", "SigIgn", "/proc/self/status").split()[1], 16)
    assert ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1) == 0


ENTER = """
mount --bind "$ROOT" "$ROOT" && mount --rbind /dev "$ROOT/dev" && mount -t proc proc "$ROOT/proc"
mount --bind "$SHARED" "$ROOT/home" && mount --bind "$SHARED/etc" "$ROOT/etc"
exec env -i HOME=/home PATH=/home/venv/bin:/usr/sbin:/usr/bin chroot --userspec="$IDS" "$ROOT" "$@"
"""


class MinimalSystem:
    """Runs commands as an ordinary user in .tools/root, with a /home and an /etc of its own."""

    def __init__(self, home):
        self.home = home
        (home / "etc").mkdir()
        os.chown(home, NOBODY, NOBODY)

    def run(self, *command):
        variables = {"ROOT": ROOT, "SHARED": self.home, "IDS": f"{NOBODY}:{NOBODY}"}
        command = ["unshare", "--mount", "sh", "-ec", ENTER, "sh", *command]
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, timeout=DEADLINE_S
        )

    def __call__(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def trust(self, certificate, bundle):
        path = self.home / bundle.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(certificate, path)
        return path


@pytest.fixture(scope="module")
def minimal(wheel, tmp_path_factory):
    if os.geteuid() != 0 or not ROOT.exists():
        pytest.skip("this needs root, and `scripts/setup root`")
    assert not list(ROOT.glob("usr/lib/*/libcurl*"))
    system = MinimalSystem(tmp_path_factory.mktemp("minimal"))
    system("python3", "-m", "venv", "/home/venv")
    version = system("python", "-V").split()[1].decode()
    for_it = ("--python-version", version, "--only-binary", ":all:")
    run(sys.executable, "-m", "pip", "download", *for_it, "-d", "wheels", wheel, cwd=system.home)
    system("pip", "install", "--no-index", "--find-links", "/home/wheels", "nettensors")
    yield system
    shutil.rmtree(system.home)


@pytest.fixture
def https(served, site):
    """The URL of the served file at nginx, and the server's certificate."""
    folder = site.parent / "home"
    folder.mkdir(exist_ok=True)
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem")
    name = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    run("openssl", "req", "-x509", *key, *name, "-out", "cert.pem", cwd=folder)
    with reserved_port() as port:
        tls = f"listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;"
        with running_nginx(folder, site, tls):
            yield f"https://127.0.0.1:{port}/{served[1].name}", folder / "cert.pem"


def test_in_a_minimal_system_https_links_and_nt_run_work(minimal, https, served):
    (url, certificate), path = https, served[1]
    assert b"install the ca-certificates package" in minimal.run("nt", "ls", url).stderr
    bundle = minimal.trust(certificate, CA_BUNDLES["Debian"])
    wanted = safetensors.numpy.load_file(path)["table1"][7, :3].tolist()
    assert minimal("python", "-c", READ, url).decode().splitlines()[0] == str(wanted)
    minimal("nt", "link", url, "/home/linked")
    assert minimal("nt", "run", "--", "cat", "/home/linked") == path.read_bytes()
    bundle.unlink()


@pytest.mark.parametrize("distribution", CA_BUNDLES)
def test_certificates_are_found_where_each_distribution_keeps_them(minimal, https, distribution):
    url, certificate = https
    bundle = minimal.trust(certificate, CA_BUNDLES[distribution])
    assert b"table1" in minimal("nt", "ls", url)
    bundle.unlink()
