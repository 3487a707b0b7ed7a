"""Certificate authorities that last for one test."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))

# Python verifies strictly from 3.13, and then refuses an authority that does not say what its key is for.
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Identity:
    """The files of a certificate and its key."""

    cert: Path
    key: Path

    def flags(self, prefix: str) -> list[str | Path]:
        return [f"--{prefix}cert", self.cert, f"--{prefix}key", self.key]


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


class Authority:
    """Its own certificate is in `file`, which is NAME.pem."""

    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = folder / f"{name}.pem"
        extensions = [x509.BasicConstraints(ca=True, path_length=None), _SIGNS_CERTIFICATES]
        self.file.write_bytes(self._sign(name, self._key.public_key(), extensions, days=1))

    def issue(self, name: str, *alternative_names: x509.GeneralName, days: int = 1) -> Identity:
        """Writes NAME.crt and NAME.key, over any that are there. `name` is also the common name."""
        key = ec.generate_private_key(ec.SECP256R1())
        extensions: list[x509.ExtensionType] = [
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        ]
        if alternative_names:
            extensions.append(x509.SubjectAlternativeName(alternative_names))
        identity = Identity(self.file.with_name(f"{name}.crt"), self.file.with_name(f"{name}.key"))
        identity.cert.write_bytes(self._sign(name, key.public_key(), extensions, days))
        identity.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return identity

    def context(self, identity: Identity | None = None) -> ssl.SSLContext:
        """For an HTTP client that trusts this authority, and presents `identity`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.file)
        if identity:
            context.load_cert_chain(identity.cert, identity.key)
        return context

    def grpc_credentials(self, identity: Identity | None = None) -> grpc.ChannelCredentials:
        """The same for a gRPC client."""
        if not identity:
            return grpc.ssl_channel_credentials(self.file.read_bytes())
        return grpc.ssl_channel_credentials(
            self.file.read_bytes(), identity.key.read_bytes(), identity.cert.read_bytes()
        )

    def _sign(
        self, name: str, key: ec.EllipticCurvePublicKey, extensions: list[x509.ExtensionType], days: int
    ) -> bytes:
        now = datetime.now(timezone.utc)
        builder = x509.CertificateBuilder(
            issuer_name=_common_name(self._name),
            subject_name=_common_name(name),
            public_key=key,
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=2),
            not_valid_after=now + timedelta(days=days),
        )
        key_identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*extensions, *key_identifiers]:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
