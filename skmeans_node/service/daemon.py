"""The running node: its process, lock, links and jobs, and the roster that it keeps an eye on."""

import asyncio
import logging
import math
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, suppress
from functools import partial
from typing import NoReturn

import uvloop
from filelock import FileLock, Timeout

from skmeans_node.crypto.roster import split_address
from skmeans_node.log import log, log_to_stderr
from skmeans_node.net.listener import listen
from skmeans_node.net.mesh import Mesh
from skmeans_node.node import warm_up
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.machine import RealMachine, default_threads
from skmeans_node.node.peers.messages import explain
from skmeans_node.node.settings.config import (
    RESTART_SETTINGS,
    Membership,
    SiteConfig,
    keep_roster,
    read_config,
    read_membership,
)
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.site import Site
from skmeans_node.node.store.recovery import open_state, start_over
from skmeans_node.service.node_service import DISK, NodeService
from skmeans_node.spec.errors import ConfigError, JobError, SkmeansError

_RELOAD_SECONDS = 1.0
_WARM_UP_SECONDS = 3.0  # the links come up first
_DELETIONS_AT_ONCE = 10  # so that a long backlog does not hold up the links
_NOTICE_SECONDS = 24 * 3600.0


class Daemon:
    def __init__(
        self,
        folder: SiteFolder,
        serving: Callable[[NodeService], AbstractAsyncContextManager[None]],
        listening: socket.socket | None = None,
        *,
        starts_over: bool = False,
        is_throwaway: bool = False,
    ) -> None:
        """`serving` opens the service to the site's people. `listening` stands in for the configured address."""
        self._folder = folder
        self._serving = serving
        self._is_throwaway = is_throwaway  # its folder is not used again after a power cut
        self._open_state = start_over if starts_over else partial(open_state, durable=not is_throwaway)
        self._listening = listening
        self._service = NodeService(folder)

    async def serve(self, stop: asyncio.Event) -> None:
        folder = self._folder
        self._config = config = read_config(folder)
        membership = read_membership(folder, config)
        folder.private("labels")
        async with AsyncExitStack() as stack:
            try:
                stack.enter_context(FileLock(folder.state / "node.lock", timeout=0))
            except Timeout:
                raise ConfigError(f"a node is running in {folder.path} already") from None
            if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111, which raises with no home
                os.environ.setdefault("NUMBA_CACHE_DIR", str(folder.private("kernels")))
            self._machine = RealMachine(folder, 1, durable=not self._is_throwaway)
            self._store = stack.enter_context(closing(self._open_state(folder)))
            if self._listening is None and config.listen is not None:
                self._listening = listen(*split_address(config.listen))
            self._mesh = Mesh(config.name, self._listening)
            self._mesh.proxy_url = config.proxy
            stack.push_async_callback(self._mesh.close)
            self._join(config, membership)
            stack.callback(lambda: self._service.jobs.stop())
            await stack.enter_async_context(self._serving(self._service))
            log("node started", site=config.name, listen=config.listen, threads=self._machine.threads)
            await self._watch(stop)
        log("node stopped", site=config.name)

    def _join(self, config: SiteConfig, membership: Membership) -> None:
        if membership.key_file != self._folder.key:
            membership.key_file.replace(self._folder.key)
            log("key replaced")
        roster = membership.roster
        self._machine.threads = config.threads or default_threads(config.name, roster)
        site = Site(config.name, membership.identity, roster, self._mesh, self._store, self._machine)
        jobs = self._service.jobs = Jobs(site)
        keep_roster(self._folder, roster)
        self._mesh.start(jobs, roster, self._folder.key)
        jobs.start()
        log("roster loaded", fingerprint=roster.fingerprint, sites=len(roster.sites))

    async def _watch(self, stop: asyncio.Event) -> None:
        loop, seen, next_notice = asyncio.get_running_loop(), None, 0.0
        warm_up_at = math.inf if self._is_throwaway else loop.time() + _WARM_UP_SECONDS
        while not stop.is_set():
            if (stamps := self._stamps()) != seen:
                seen = stamps
                self._reload()
            self._delete_old_jobs()
            self._watch_disk()
            if loop.time() >= warm_up_at and not self._service.jobs.open:
                warm_up_at = math.inf
                threading.Thread(target=_warm_up, args=[loop], name="skmeans-warm-up", daemon=True).start()
            if loop.time() >= next_notice:
                next_notice = loop.time() + _NOTICE_SECONDS
                for notice in self._service.jobs.site.roster.expiry_notices():
                    log("certificate expires", level="warning", notice=notice)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RELOAD_SECONDS)

    def _delete_old_jobs(self) -> None:
        try:
            if self._config.keep_days is not None:
                self._service.delete_older_than(self._config.keep_days, most=_DELETIONS_AT_ONCE)
        except (SkmeansError, OSError) as error:
            self._service.give_notice("old jobs", f"old jobs cannot be deleted: {explain(error)}")
        else:
            self._service.give_notice("old jobs", None)

    def _watch_disk(self) -> None:
        problem = self._store.write_problem()
        lost = "so this site can take no job and no upload"
        self._service.give_notice(DISK, problem and f"{self._folder.state} cannot be written, {lost}: {problem}")

    def _stamps(self) -> list[tuple[int, int] | None]:
        stamps: list[tuple[int, int] | None] = []
        for path in (self._folder.config, self._folder.path / self._config.roster, self._folder.next_key):
            try:
                facts = path.stat()
                stamps.append((facts.st_ino, facts.st_ctime_ns))
            except OSError:
                stamps.append(None)
        return stamps

    def _reload(self) -> None:
        """A roster that cannot be used changes nothing: the node goes on with the one that it has."""
        jobs = self._service.jobs
        self._service.give_notice("settings", None)
        try:
            config = read_config(self._folder)
            for setting in RESTART_SETTINGS:
                if getattr(config, setting) != getattr(self._config, setting):
                    raise ConfigError(f"`{setting}` changed in site.toml, which takes a restart")
            self._config, self._mesh.proxy_url = config, config.proxy
            membership = read_membership(self._folder, config)
            self._machine.threads = config.threads or default_threads(config.name, membership.roster)
            if membership.roster.outline != jobs.site.roster.outline:
                jobs.fail_all(JobError(f"the roster of {config.name} changed during the job; run it again"))
                self._mesh.disconnect()
                jobs.stop()
                self._join(config, membership)
        except (SkmeansError, OSError) as error:
            self._service.notices["settings"] = str(explain(error))
            log("settings not reloaded", level="error", cause=self._service.notices["settings"])


def _warm_up(loop: asyncio.AbstractEventLoop) -> None:
    log("preparing kernels")
    try:
        warm_up.for_every_job()
    except SkmeansError as error:  # a job tries again
        log("kernels not ready", level="error", cause=str(error))
    else:
        loop.call_soon_threadsafe(warm_up.messages)
        log("kernels ready")


def run_nodes(daemons: Sequence[Daemon], *, stop_with: int | None = None) -> NoReturn:
    """Serve until SIGTERM or SIGINT, or until the descriptor `stop_with` closes."""

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: None)  # settings are reloaded anyway
        if stop_with is not None:
            loop.add_reader(stop_with, stop.set)
        await asyncio.gather(*(daemon.serve(stop) for daemon in daemons))

    log_to_stderr()
    os.umask(0o077)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(serve())
        # The state is stored and closed. A job's thread may still be computing, and cannot be interrupted.
        logging.shutdown()
        os._exit(0)
