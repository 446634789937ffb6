"""A site's key and self-signed certificate. The one Ed25519 key serves TLS and signatures.

Every signature names its purpose, so none made for one use is valid for another.
"""

import datetime
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.wire import digest

LIFE_DAYS = 3_650
_BACKDATED = datetime.timedelta(days=2)  # another machine's clock may run behind ours

PrivateKey = Ed25519PrivateKey | EllipticCurvePrivateKey  # the second is for browsers


@dataclass(frozen=True)
class Identity:
    key: Ed25519PrivateKey
    certificate: x509.Certificate

    @classmethod
    def generate(cls, name: str, life_days: int = LIFE_DAYS) -> "Identity":
        key = Ed25519PrivateKey.generate()
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return cls(key, unsigned_certificate(name, key, purposes, life_days).sign(key, None))

    @classmethod
    def load(cls, path: Path) -> "Identity":
        try:
            pem = path.read_bytes()
            key = serialization.load_pem_private_key(pem, None)
            certificate = x509.load_pem_x509_certificate(pem)
        except OSError as error:
            raise ConfigError(f"cannot read the site's key {path}: {error.strerror}") from None
        except (ValueError, TypeError):
            raise ConfigError(f"{path} is damaged: it should hold a key and a certificate") from None
        if not isinstance(key, Ed25519PrivateKey) or key.public_key() != certificate.public_key():
            raise ConfigError(f"the key and the certificate in {path} do not belong together")
        return cls(key, certificate)

    @property
    def certificate_pem(self) -> str:
        return pem_of(self.certificate)

    @property
    def pem(self) -> bytes:
        return key_file_content(self.key, self.certificate)

    def sign(self, purpose: str, content: bytes) -> bytes:
        return self.key.sign(digest("skmeans", purpose, content))


def is_signed(certificate: x509.Certificate, purpose: str, content: bytes, signature: bytes) -> bool:
    key = certificate.public_key()
    if not isinstance(key, Ed25519PublicKey):
        return False
    try:
        key.verify(signature, digest("skmeans", purpose, content))
    except InvalidSignature:
        return False
    return True


def unsigned_certificate(
    name: str, key: PrivateKey, purposes: list[x509.ObjectIdentifier], life_days: int = LIFE_DAYS
) -> x509.CertificateBuilder:
    subject, now = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]), datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + datetime.timedelta(days=life_days))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    )


def clock_reading() -> str:
    """For a message on a certificate's dates."""
    return f"this machine's clock says {datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC"


def pem_of(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def key_file_content(key: PrivateKey, certificate: x509.Certificate) -> bytes:
    """Key and certificate share a file, so that replacing them is one step."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form) + pem_of(certificate).encode()
