"""Where the HTTP API listens, the names that it answers to, and its certificate.

Browsers take no Ed25519 certificate, so it has a P-256 one of its own. That lasts, because credentials pin it.
"""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from skmeans_node import files
from skmeans_node.crypto.identity import key_file_content, pem_of, unsigned_certificate
from skmeans_node.crypto.roster import split_address
from skmeans_node.net.listener import listen
from skmeans_node.node.settings.config import SiteConfig
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.urls import join_url, split_url

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # each with the way to reach it from this machine


def listening_socket(folder: SiteFolder, config: SiteConfig) -> socket.socket:
    if config.control_listen is not None:
        return listen(*split_address(config.control_listen), setting="control_listen")
    with suppress(ConfigError):
        return listen("127.0.0.1", _usual_port(folder))
    folder.control_port.unlink()
    return listen("127.0.0.1", _usual_port(folder))


def public_url(folder: SiteFolder, config: SiteConfig) -> str:
    """This URL goes into people's credentials."""
    if config.control_url is not None:
        return config.control_url
    if config.control_listen is None:
        return join_url("127.0.0.1", _usual_port(folder))
    host, port = split_address(config.control_listen)
    return join_url(socket.gethostname() if host in EVERY_INTERFACE else host, port)


def host_names(folder: SiteFolder, config: SiteConfig) -> list[str]:
    listened = [split_address(config.control_listen)[0]] if config.control_listen else []
    names = [*LOOPBACK_NAMES, split_url(public_url(folder, config))[0], *listened]
    return [name for name in dict.fromkeys(names) if name not in EVERY_INTERFACE]


def certificate_files(folder: SiteFolder, config: SiteConfig) -> tuple[Path, Path]:
    """Give the certificate, then its key. The node's own are made if need be."""
    if config.control_certificate is not None and config.control_key is not None:
        return folder.path / config.control_certificate, folder.path / config.control_key
    if not folder.control_key.exists():
        with suppress(FileExistsError):
            files.create(folder.control_key, _self_signed(config.name, host_names(folder, config)))
    return folder.control_key, folder.control_key


def read_certificate(path: Path) -> str:
    """Give the first in the file as PEM, which is the node's own where a chain follows."""
    try:
        return pem_of(x509.load_pem_x509_certificate(path.read_bytes()))
    except OSError as error:
        raise ConfigError(f"cannot read the HTTP API's certificate {path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(
            f"{path} holds no certificate in PEM form; restore it, or if it is control.pem, remove it and give "
            "everyone a new credential"
        ) from None


def _usual_port(folder: SiteFolder) -> int:
    """Take any free port, and then the same at every start, so that the URL in a credential stays right."""
    with suppress(OSError, ValueError):
        if 0 < (port := int(folder.control_port.read_text())) < 2**16:
            return port
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    files.write(folder.control_port, f"{port}\n", files.PUBLIC)
    return int(port)


def _self_signed(site: str, names: list[str]) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    unsigned = unsigned_certificate(site, key, [ExtendedKeyUsageOID.SERVER_AUTH])
    unsigned = unsigned.add_extension(x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
    return key_file_content(key, unsigned.sign(key, hashes.SHA256()))


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())
