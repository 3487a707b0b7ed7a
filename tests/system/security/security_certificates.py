"""Certificate authorities that last for one test."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


@dataclass
class Pair:
    cert: Path
    key: Path

    def flags(self, prefix):
        return [f"--{prefix}cert", self.cert, f"--{prefix}key", self.key]


def named(name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


class Authority:
    def __init__(self, folder, name):
        self.folder, self.name, self.key = folder, name, ec.generate_private_key(ec.SECP256R1())
        self.file = folder / f"{name}.pem"
        self.file.write_bytes(self._sign(name, self.key, [x509.BasicConstraints(ca=True, path_length=None)], 1))

    def _sign(self, name, key, extensions, days):
        now = datetime.now(timezone.utc)
        builder = x509.CertificateBuilder(
            named(self.name),
            named(name),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=2),
            now + timedelta(days=days),
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self.key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def issue(self, name, *alternative_names, days=1):
        """Writes NAME.crt and NAME.key, over any that are there. `name` is also the common name."""
        key = ec.generate_private_key(ec.SECP256R1())
        pair = Pair(self.folder / f"{name}.crt", self.folder / f"{name}.key")
        extensions = [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])]
        extensions += [x509.SubjectAlternativeName(alternative_names)] if alternative_names else []
        pair.cert.write_bytes(self._sign(name, key, extensions, days))
        pair.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return pair

    def context(self, pair=None):
        """For a client that trusts this authority, and presents `pair`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.file)
        if pair:
            context.load_cert_chain(pair.cert, pair.key)
        return context
