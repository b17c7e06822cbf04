"""HTTP and FTP servers on loopback."""

import datetime
import gzip
import ipaddress
import os
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

FTP_PASSWORD = "0pen!sesame"


def use_no_proxy(monkeypatch):
    for name in [name for name in os.environ if "_proxy" in name.lower()]:
        monkeypatch.delenv(name)


class Handler(BaseHTTPRequestHandler):
    """Serves `server.content(path)`, after the faults that a test lists."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        server.headers = self.headers
        fault = server.faults.pop(0) if server.faults else None
        if fault == "hang up":
            return
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "redirect":
            return self.answer(308, {"Location": "/elsewhere"}, b"")
        if server.etag and self.headers["If-None-Match"] == server.etag:
            return self.answer(304, {}, b"")
        content = fault if isinstance(fault, tuple) else server.content(self.path)
        if isinstance(content, tuple):
            return self.answer(*content)
        if fault == "gzip":
            return self.answer(200, {"Content-Encoding": "gzip"}, gzip.compress(content))
        body = b"<html>" if fault == "page" else content
        self.answer(200, {"ETag": server.etag} if server.etag else {}, body, cut=fault == "cut")

    do_HEAD = do_GET

    def answer(self, status, headers, body, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:50] if cut else body)

    def log_message(self, *_):
        pass


@contextmanager
def http_server(content, certificate=None):
    """Serves HTTPS if given a path, `certificate`, to which it writes its certificate."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.requests, server.faults, server.etag = content, [], [], None
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        if certificate:
            write_certificate(certificate)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_certificate(path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, form, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))


@contextmanager
def ftp_server(root):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    root.mkdir()
    connections, stop = set(), threading.Event()

    class FtpHandler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0.001

        def on_connect(self):
            connections.add(self.socket)

        def on_disconnect(self):
            connections.discard(self.socket)

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    def hang_up():
        for connection in list(connections):
            connection.shutdown(socket.SHUT_RDWR)

    FtpHandler.authorizer.add_user("me", FTP_PASSWORD, str(root), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), FtpHandler, IOLoop())
    port = server.address[1]
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    url = f"ftp://me:{FTP_PASSWORD}@127.0.0.1:{port}"
    try:
        yield SimpleNamespace(root=root, port=port, url=url, hang_up=hang_up)
    finally:
        stop.set()
        thread.join()
