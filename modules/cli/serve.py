"""Chat with local language models. With no command, start the page and the API on one port."""

import argparse
import os
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from loaders.errors import LoadstoneError
from loaders.lasting import made_to_last
from loaders.settings import listed
from modules.chat.archive import UNDO_SECONDS
from modules.cli.access import Access, addresses, claim_port, read_access
from modules.cli.flags import load_options
from modules.cli.prepare import describe, prepare_wanted
from modules.planning.options import Options, load_settings
from modules.progress import Cancelled, TerminalProgress
from modules.services import Services
from modules.storage.upkeep import back_up_if_quick, backed_up, served_alone


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options = load_options(arguments, services.specs)
    if options.get("trust_remote_code") and arguments.model is None and not arguments.lock:
        message = "--trust-remote-code is for one model. Name it in the same command."
        raise LoadstoneError(message, "invalid_request")
    access = read_access(arguments, services.data)
    with claim_port(arguments) as listener, served_alone(services.data):
        services.archive.purge(UNDO_SECONDS)  # a database that cannot be used stops us here
        _, manager = services.conversations, services.manager  # before two threads could make them
        manager.on_loaded = services.remember_model
        services.ledger.keeps_every_prompt = bool(arguments.keep_prompts)
        manager.idle_seconds = 60 * (arguments.idle_timeout or 0) or None
        # An adapter is made for one model, and a request for another must open no port.
        usual = load_settings(services.specs).keys() - {"lora"}
        manager.start_up_options = {k: v for k, v in options.items() if k in usual}
        try:
            _serve(listener, access, arguments, options, services)
        finally:
            services.close()  # while no other server can start
            back_up_if_quick(services.database, interval=0)


def _serve(
    listener: socket.socket,
    access: Access,
    arguments: argparse.Namespace,
    options: Options,
    services: Services,
) -> None:
    with (
        TerminalProgress() as progress,
        tempfile.TemporaryDirectory(prefix="loadstone-") as scratch,
        backed_up(services.database, progress.say),
    ):
        loading, interrupted = None, _note_interrupts()
        services.extensions.on_fault = progress.say
        for problem in services.extensions.problems:
            progress.say(problem)
        installs = services.installations.installs
        if arguments.model is None and not arguments.lock:
            installs.start_usual(progress.say)
            services.load_last_model(options)
        else:
            model, options = prepare_wanted(services, arguments, options, progress)
            services.keep_name(model)
            installs.start_usual(progress.say)
            load = partial(services.manager.load, report=progress)
            beside = services.manager.load_beside
            loading = ThreadPoolExecutor(1).submit(
                beside if model.facts.embeds else load, model, options
            )

        ready, page_folder = threading.Event(), None if arguments.no_ui else scratch
        with made_to_last():  # with the page this takes seconds, while the model loads
            from modules.cli.webserver import WebServer, create_app

            app = create_app(services, ready.is_set, page_folder, arguments.queue_length)
        server = WebServer(listener, app, services, access, ready.is_set)
        if interrupted.is_set():  # some imports swallow any exception
            raise KeyboardInterrupt
        with server:
            address, *others = addresses(*listener.getsockname()[:2])
            if access.key_file:
                progress.say(f"The key is {access.key} (kept in {access.key_file}).")
            if others:
                progress.say(f"From other machines, use {listed(others, 'or')}")
            # The loading may take minutes, with an install or a repack.
            if loading and not loading.done() and not arguments.no_ui:
                progress.say(f"The page is at {address}, and shows the loading.")
            if not (arguments.no_browser or arguments.no_ui):
                _open_browser(address + server.entrance())
            with suppress(Cancelled):  # on the Models tab
                if loading:
                    progress.say(describe(loading.result()))
            ready.set()
            progress.say(f"Loadstone is running at {address} (Ctrl+C stops it).")
            server.wait()


def _note_interrupts() -> threading.Event:
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    return interrupted


def _open_browser(address: str) -> None:
    # With no screen, Python would start a text browser in this terminal.
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
