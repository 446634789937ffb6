"""Where the HTTP API listens, and the names that it answers to."""

import socket
from contextlib import suppress

from skmeans_node import files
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


def _usual_port(folder: SiteFolder) -> int:
    """Take any free port, and then the same at every start, so that the URL in a credential stays right."""
    with suppress(OSError, ValueError):
        if 0 < (port := int(folder.control_port.read_text())) < 2**16:
            return port
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    files.write(folder.control_port, f"{port}\n", files.PUBLIC)
    return int(port)
