import datetime
import ipaddress
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from skillway import CallError
from skillway._wire import message

ROOT = Path(__file__).parents[3]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SKILLWAY = Path(os.environ.get("SKILLWAY_BIN", TARGET / "debug/skillway")).resolve()
WORKER = [sys.executable, "-m", "skillway"]


def until(condition):
    deadline = time.monotonic() + 45
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def address_of(process):
    # A folder's children announce themselves too, after their names.
    own = (line for line in process.stderr if ": worker listening on" not in line)
    return next(line for line in own if "listening on" in line).split()[-1]


def failure(client, *arguments, **options):
    with pytest.raises(CallError) as caught:
        client.call(*arguments, **options)
    return caught.value


def invoke(address, skill, arguments, *, credentials=None, metadata=()):
    """Calls a worker as a router would, on a new connection."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    if credentials:
        channel = grpc.secure_channel(address, credentials, options)
    else:
        channel = grpc.insecure_channel(address, options)
    request, response = message("InvokeRequest"), message("InvokeResponse")
    with channel:
        method = channel.unary_unary("/skillway.v1.SkillWorker/Invoke", request.SerializeToString, response.FromString)
        return method(request(skill=skill, arguments=arguments.encode(), call_id="c1"), timeout=45, metadata=metadata)


def certificate(folder, name, issuer=None):
    """Writes a certificate for 127.0.0.1 and its key. With no issuer, it is an authority's."""
    secret = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer = issuer.secret if issuer else secret
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer.subject if issuer else subject,
        subject,
        secret.public_key(),
        x509.random_serial_number(),
        now - day,
        now + day,
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
    usage = x509.KeyUsage(True, False, False, False, False, not issuer, False, False, False)
    for extension in (
        usage,
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
        x509.SubjectKeyIdentifier.from_public_key(secret.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    cert, key, pem = folder / f"{name}.pem", folder / f"{name}.key", serialization.Encoding.PEM
    cert.write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(pem))
    key.write_bytes(secret.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return SimpleNamespace(cert=cert, key=key, secret=secret, subject=subject)
