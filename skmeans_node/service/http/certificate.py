"""The HTTP API's certificate: the organisation's, or one that the node makes and renews. Browsers take no Ed25519."""

import datetime
import ipaddress
import ssl
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from skmeans_node import files
from skmeans_node.crypto.identity import key_file_content, unsigned_certificate
from skmeans_node.crypto.roster import EXPIRY_NOTICE
from skmeans_node.node.settings.config import SiteConfig
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.http.address import host_names
from skmeans_node.spec.errors import ConfigError

_LIFE_DAYS = 820  # with the days that it is backdated, under the 825 that Apple's systems accept
_RENEWAL = datetime.timedelta(days=14)  # before its end


def certificate_files(folder: SiteFolder, config: SiteConfig) -> tuple[Path, Path]:
    """Give the certificate, then its key. The node's own are made if need be."""
    if config.control_certificate is not None and config.control_key is not None:
        return folder.path / config.control_certificate, folder.path / config.control_key
    if not folder.control_key.exists():
        with suppress(FileExistsError):
            key = ec.generate_private_key(ec.SECP256R1())
            files.create(folder.control_key, self_signed(config.name, host_names(folder, config), key))
    return folder.control_key, folder.control_key


def renew_own(folder: SiteFolder, config: SiteConfig) -> None:
    """If it is due. The key stays, so credentials go on working."""
    if config.control_certificate is None and _time_left(read_certificate(folder.control_key)) < _RENEWAL:
        key = serialization.load_pem_private_key(folder.control_key.read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        files.write(folder.control_key, self_signed(config.name, host_names(folder, config), key).decode())


def read_certificate(path: Path) -> x509.Certificate:
    """Give the first in the file, which is the node's own where a chain follows."""
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read the HTTP API's certificate {path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(
            f"{path} holds no certificate in PEM form; restore it, or if it is control.pem, remove it and give "
            "everyone a new credential"
        ) from None


def expiry_notice(certificate: x509.Certificate, *, is_own: bool) -> str | None:
    """A short-lived one is usually renewed with a third of its life to go, so its notice comes after that."""
    end, left = certificate.not_valid_after_utc, _time_left(certificate)
    if left > min(EXPIRY_NOTICE, (end - certificate.not_valid_before_utc) / 5):
        return None
    if is_own:
        return (
            f"the node will renew the HTTP API's certificate on {end - _RENEWAL:%Y-%m-%d}. Credentials go on "
            "working, but a program with a copy of it, such as curl or Prometheus, then needs the one in control.json"
        )
    when = "expired" if left.total_seconds() < 0 else "expires"
    return f"the HTTP API's certificate {when} on {end:%Y-%m-%d}; replace the file that `control_certificate` names"


def tls_context(certificate_file: Path, key_file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(certificate_file, key_file, password="")  # a daemon must not ask at the terminal
    except OSError:
        raise ConfigError(
            f"cannot use {key_file} for the HTTP API; it must be the key of {certificate_file}, in PEM form, "
            "readable by the node and with no passphrase"
        ) from None
    return context


def self_signed(site: str, names: list[str], key: ec.EllipticCurvePrivateKey) -> bytes:
    unsigned = unsigned_certificate(site, key, [ExtendedKeyUsageOID.SERVER_AUTH], _LIFE_DAYS)
    unsigned = unsigned.add_extension(x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
    return key_file_content(key, unsigned.sign(key, hashes.SHA256()))


def _time_left(certificate: x509.Certificate) -> datetime.timedelta:
    return certificate.not_valid_after_utc - datetime.datetime.now(datetime.UTC)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())
