"""Makes a node's certificate for Ray's TLS.

The cluster's authority has a key that is derived from the token. So each node issues its own certificate, and the
token stays the only secret to copy.
"""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import ipaddress
import os
import socket
import ssl
import tempfile
from pathlib import Path
from typing import Literal

import psutil

from gpuco.cluster import addresses

VALID_FROM, VALID_UNTIL = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)  # whatever a node's clock says
FILES = {"RAY_TLS_CA_CERT": "authority.pem", "RAY_TLS_SERVER_CERT": "node.pem", "RAY_TLS_SERVER_KEY": "node.key"}
HANDSHAKE_TIMEOUT_S = 10.0


def issue(folder: Path, token: str) -> dict[str, str]:
    """Write a certificate for this machine's present addresses. Return the variables that have Ray use it."""
    from cryptography import x509  # it comes with the extra `cluster`
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    # Anyone who connects can test guesses at a token against a certificate, so each guess is made slow.
    seed = hashlib.scrypt(token.encode(), salt=b"gpuco cluster authority", n=2**14, r=8, p=1, dklen=31)
    authority_key = ec.derive_private_key(1 + int.from_bytes(seed, "big"), ec.SECP256R1())
    own_key = ec.generate_private_key(ec.SECP256R1())

    def certificate(subject: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        issuer, name = (x509.Name.from_rfc4514_string(f"CN=gpuco {each}") for each in ("cluster", subject))
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, name, key.public_key(), serial, VALID_FROM, VALID_UNTIL)
        signed = builder.add_extension(extension, critical=True).sign(authority_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    own = (each for listed in psutil.net_if_addrs().values() for each in listed if each.family != psutil.AF_LINK)
    names = [x509.IPAddress(ipaddress.ip_address(each.address.partition("%")[0])) for each in own]
    hosts = [x509.DNSName(host) for host in {"localhost", socket.gethostname()} if host.isascii()]
    contents = (
        certificate("cluster", authority_key, x509.BasicConstraints(ca=True, path_length=0)),
        certificate("node", own_key, x509.SubjectAlternativeName([*names, *hosts])),
        own_key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    )
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, content in zip(FILES.values(), contents, strict=True):
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
    return {variable: str(folder / name) for variable, name in FILES.items()} | {"RAY_USE_TLS": "1"}


def handshake(address: str, token: str) -> Literal["trusted", "stranger", "plain"]:
    """Find out, without sending the token, whether the server there speaks TLS, and has the same token."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    with tempfile.TemporaryDirectory() as scratch:
        files = issue(Path(scratch), token)
        context.load_verify_locations(files["RAY_TLS_CA_CERT"])
        context.load_cert_chain(files["RAY_TLS_SERVER_CERT"], files["RAY_TLS_SERVER_KEY"])
    with (
        contextlib.suppress(OSError),
        socket.create_connection(addresses.split(address), HANDSHAKE_TIMEOUT_S) as link,
    ):
        try:
            context.wrap_socket(link).close()
        except ssl.SSLCertVerificationError:
            return "stranger"
        return "trusted"
    return "plain"
