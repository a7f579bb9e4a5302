"""The throw-away TLS key by which the processes of one run know each other."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "atlasseg")])
# The key dies with the run, and a clock that is set meanwhile must not lock the workers out.
_VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)


class RunKey(Security):
    """Both ends of every connection must hold it. It reaches a worker through a pipe.

    Python loads a key only from a file. `Security.temporary` writes it there in clear, where a
    shared temporary folder on Windows would give it away, so this one is written under a password
    that stays in memory.
    """

    def __init__(self) -> None:
        super().__init__(require_encryption=True)  # type: ignore[no-untyped-call]
        key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
        self._password = secrets.token_hex(32).encode()
        self._certificate = _self_signed(key).public_bytes(pem)
        self._locked_key = key.private_bytes(
            pem,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(self._password),
        )

    def get_connection_args(self, role: str) -> dict[str, object]:
        """What Dask connects with."""
        return self._arguments(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def get_listen_args(self, role: str) -> dict[str, object]:
        """What Dask listens with."""
        return self._arguments(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))

    def _arguments(self, context: ssl.SSLContext) -> dict[str, object]:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self._certificate.decode())
        with tempfile.TemporaryDirectory(prefix="atlasseg-") as folder:
            file = Path(folder, "key.pem")
            file.write_bytes(self._certificate + self._locked_key)
            context.load_cert_chain(file, password=self._password)
        return {"ssl_context": context, "require_encryption": True}


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    return (
        x509.CertificateBuilder()
        .subject_name(_NAME)
        .issuer_name(_NAME)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID[0])
        .not_valid_after(_VALID[1])
        .sign(key, hashes.SHA256())
    )
