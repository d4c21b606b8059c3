"""Which chains of certificates a bundle lets in. curl, on the same server, is the judge."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_S, Nt, require_program, reserved_port, running_nginx

Server = tuple[Path, str]


def openssl(folder: Path, *arguments: str) -> None:
    command = [require_program("openssl"), *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def issue(folder: Path, name: str, subject: str, issuer: str = "") -> None:
    request = ["req", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    openssl(folder, *request, "-subj", f"/CN={subject}", "-keyout", f"{name}.key", "-out", "csr")
    kind = "subjectAltName=IP:127.0.0.1" if name == "leaf" else "basicConstraints=critical,CA:TRUE"
    (folder / "kind").write_text(f"{kind}\nsubjectKeyIdentifier=hash\nauthorityKeyIdentifier=keyid")
    signer = ["-signkey", f"{name}.key"]
    if issuer:
        signer = ["-CA", issuer, "-CAkey", f"{issuer}.key", "-CAcreateserial"]
    openssl(folder, "x509", "-req", "-in", "csr", "-extfile", "kind", *signer, "-out", name)


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("trust")
    issue(folder, "root", "root")
    issue(folder, "twin", "root")
    issue(folder, "stranger", "stranger")
    issue(folder, "middle", "middle", "root")
    issue(folder, "middle_twin", "middle", "root")
    issue(folder, "leaf", "leaf", "middle")
    openssl(folder, "x509", "-in", "root", "-addtrust", "serverAuth", "-out", "trusted")
    openssl(folder, "x509", "-in", "root", "-addreject", "serverAuth", "-out", "rejected")
    (folder / "chain").write_text((folder / "leaf").read_text() + (folder / "middle").read_text())
    (folder / "cut").write_text((folder / "stranger").read_text()[:200])
    (folder / "file").write_text("weights")
    os.utime(folder / "file", (1.6e9, 1.6e9))
    with reserved_port() as port:
        tls = f"listen 127.0.0.1:{port} ssl; ssl_certificate chain; ssl_certificate_key leaf.key;"
        with running_nginx(folder, folder, tls):
            yield folder, f"https://127.0.0.1:{port}/file"


@pytest.mark.parametrize(
    ("members", "is_trusted"),
    [
        ("stranger root", True),
        ("middle", True),
        ("leaf", True),
        ("twin root", True),
        ("root twin", True),
        ("stranger.key trusted", True),
        ("stranger", False),
        ("twin", False),
        ("rejected", False),
        ("root cut", False),
        ("stranger.key", False),
    ],
)
def test_bundle(nt: Nt, server: Server, members: str, is_trusted: bool) -> None:
    folder, url = server
    bundle = folder / "bundle"
    bundle.write_text("# a comment\n".join((folder / name).read_text() for name in members.split()))
    curl = [require_program("curl"), "-sf", "--cacert", bundle, url]
    assert (subprocess.run(curl, env=nt.env, capture_output=True).returncode == 0) == is_trusted
    if is_trusted:
        assert nt("cat", url, SSL_CERT_FILE=str(bundle)) == b"weights"
    else:
        assert "certificate" in nt.fails("cat", url, SSL_CERT_FILE=str(bundle))


def test_proxy_is_verified_by_the_bundle(nt: Nt, server: Server) -> None:
    """nginx takes a proxy's request as one for its own file."""
    folder, url = server
    proxy = {"http_proxy": url.removesuffix("/file"), "no_proxy": ""}
    plain = url.replace("https:", "http:")
    assert nt("cat", plain, SSL_CERT_FILE=str(folder / "root"), **proxy) == b"weights"
    assert "certificate" in nt.fails("cat", plain, SSL_CERT_FILE=str(folder / "twin"), **proxy)


def test_two_threads_each_see_all_certificates_of_a_subject(nt: Nt, server: Server) -> None:
    folder, url = server
    bundle = folder / "twins"
    bundle.write_text((folder / "middle_twin").read_text() + (folder / "middle").read_text())
    result = subprocess.run(
        [BUILD / "testbin" / "two_handshakes", url, f"{url}?other"],
        env=nt.env | {"SSL_CERT_FILE": str(bundle), "NT_NET_THREADS": "2"},
        capture_output=True,
        timeout=DEADLINE_S,
    )
    assert result.returncode == 0, result.stderr
