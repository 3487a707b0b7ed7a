"""The worker's certificates, read again for each new connection."""

import logging
import ssl
from pathlib import Path
from typing import Any

import grpc

log = logging.getLogger("skillway")


class Certificates:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        """Raises OSError or ValueError if the files cannot be used."""
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._in_use = self._read()
        self._complaint = ""
        self._check()

    def credentials(self) -> Any:
        return grpc.dynamic_ssl_server_credentials(
            self._configuration(), self._renewed, require_client_authentication=self._client_ca is not None
        )

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        return (
            self._key.read_bytes(),
            self._cert.read_bytes(),
            self._client_ca.read_bytes() if self._client_ca else None,
        )

    def _check(self) -> None:
        """gRPC would not say what is wrong with them."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With no password given, an encrypted key would make OpenSSL ask at the terminal.
            context.load_cert_chain(self._cert, self._key, password="")
        except ssl.SSLError as error:
            raise ValueError(f"{self._cert} and {self._key} are not a PEM certificate and its key: {error}") from None
        try:
            if self._client_ca:
                context.load_verify_locations(self._client_ca)
        except ssl.SSLError as error:
            raise ValueError(f"{self._client_ca} holds no PEM certificate: {error}") from None

    def _configuration(self) -> Any:
        key, cert, client_ca = self._in_use
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca)

    def _renewed(self) -> Any:
        """None keeps the certificates in use."""
        try:
            files = self._read()
            if files == self._in_use:
                return None
            self._check()
            if files != self._read():
                return None
        except (OSError, ValueError) as error:
            if str(error) != self._complaint:
                log.warning("keeping the old certificates: %s", error)
            self._complaint = str(error)
            return None
        self._in_use, self._complaint = files, ""
        return self._configuration()
