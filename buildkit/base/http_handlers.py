"""What urllib needs to reach a server as pip would: logins, certificates and a proxy."""

import base64
import http.client
import netrc
import os
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from buildkit.base.context import Context
from buildkit.base.secrets import without_login

T = TypeVar("T")
_ASKING = threading.Lock()


@dataclass(frozen=True)
class Access:
    """How to reach a server, where the user's pip settings say more than the usual variables do."""

    certificates: str | None = None
    client_certificate: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    accept: str = "*/*"
    is_optional: bool = False  # then a server that gives nothing gets one short try, and a very slow one a few


def opener(url: str, access: Access, context: Context) -> urllib.request.OpenerDirector:
    """The opener for one download."""
    parts = urlsplit(url)
    is_trusted = bool({parts.hostname, parts.netloc, "*"} & set(access.trusted_hosts))
    handlers = [_Login(url, context.env.get("NETRC")), _Https(access, context, is_trusted=is_trusted)]
    if access.proxy:
        handlers.append(urllib.request.ProxyHandler(dict.fromkeys(("http", "https"), access.proxy)))
    return urllib.request.build_opener(*handlers)


class _Https(urllib.request.HTTPSHandler):
    """A handler that reads the certificates, and looks a name up, once for a whole command.

    The first costs more than most downloads, and name servers drop lookups that come side by side.
    """

    def __init__(self, access: Access, context: Context, *, is_trusted: bool) -> None:
        urllib.request.AbstractHTTPHandler.__init__(self)
        self._settings, self._answers = (access.certificates, access.client_certificate, is_trusted), context.answers

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._connection, req)

    def _connection(self, host: str, *positional: Any, **options: Any) -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection(host, context=self._once(_tls, *self._settings), **options)
        connection._create_connection = self._socket  # type: ignore[attr-defined]
        return connection

    def _socket(self, address: tuple[str, int], *options: Any) -> socket.socket:
        *first, last = (found[4][0] for found in self._once(socket.getaddrinfo, *address, 0, socket.SOCK_STREAM))
        for host in first:
            with suppress(OSError):
                return socket.create_connection((str(host), address[1]), *options)
        return socket.create_connection((str(last), address[1]), *options)

    def _once(self, ask: Callable[..., T], *arguments: object) -> T:
        with _ASKING:
            if (key := (ask, *arguments)) not in self._answers:
                self._answers[key] = ask(*arguments)
            answer: T = self._answers[key]
            return answer


def _tls(certificates: str | None, client_certificate: str | None, is_trusted: bool) -> ssl.SSLContext:
    is_folder = certificates and os.path.isdir(certificates)
    file, folder = (None, certificates) if is_folder else (certificates, None)
    context = ssl.create_default_context(cafile=file, capath=folder)
    if client_certificate:
        context.load_cert_chain(client_certificate)
    if is_trusted:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class _Login(urllib.request.BaseHandler):
    """A handler that adds the login from the URL or netrc. The URL's login never leaves its own server."""

    def __init__(self, url: str, netrc_file: str | None) -> None:
        self.url, self.netrc_file = url, netrc_file

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        same_server = urlsplit(request.full_url)[:2] == urlsplit(without_login(self.url))[:2]
        if login := _login(self.url if same_server else request.full_url, self.netrc_file):
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
        return request

    https_request = http_request


def _login(url: str, netrc_file: str | None) -> str | None:
    parts = urlsplit(url)
    if parts.username:
        return f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    with suppress(OSError, netrc.NetrcParseError):
        if found := netrc.netrc(netrc_file).hosts.get(parts.hostname or ""):
            return f"{found[0]}:{found[2]}"
    return None
