"""What a job serves in the tests of ports. It prints "ready" once all of its ports listen."""

import asyncio
import http.server
import json
import socket
import socketserver
import struct
import threading
from urllib.parse import parse_qs, urlsplit

import websockets

HTTP, ECHO, WEBSOCKET, FLOOD, SINK = 8000, 8001, 8002, 8003, 8004
go_on = threading.Event()
seen = {"flooded": 0, "floods": 0, "sunk": [], "paths": {}}


class Http(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        seen["paths"][self.path] = True
        return getattr(self, "serve_" + urlsplit(self.path).path.split("/")[-1], self.describe)

    def log_message(self, *args):
        pass

    def pieces(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read1(min(left, 1 << 16))):
            left -= len(piece)
            yield piece

    def answer(self, value):
        body = json.dumps(value).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def describe(self):
        self.answer({"line": self.requestline, "headers": self.headers.items(),
                     "body": b"".join(self.pieces()).decode()})

    def serve_raw(self):
        """The query is the whole reply."""
        self.wfile.write(parse_qs(urlsplit(self.path).query).get("reply", [""])[0].encode())

    def serve_huge(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Big: " + b"x" * 50000 + b"\r\n\r\n")

    def serve_echo(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in self.pieces():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def serve_events(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: one\n\n")
        go_on.wait()
        self.wfile.write(b"data: two\n\n")

    def serve_go(self):
        go_on.set()
        self.answer(None)

    def serve_seen(self):
        self.answer(seen)


class Echo(socketserver.BaseRequestHandler):
    """Says "bye" after the end of its input, and resets the connection on "reset"."""

    def handle(self):
        while piece := self.request.recv(1 << 16):
            if piece == b"reset":
                self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return self.request.close()
            self.request.sendall(piece)
        self.request.sendall(b"bye")


class Flood(socketserver.BaseRequestHandler):
    """Writes without end, and reads nothing."""

    def handle(self):
        try:
            while True:
                seen["flooded"] += self.request.send(bytes(1 << 16))
        finally:
            seen["floods"] += 1


class Sink(socketserver.StreamRequestHandler):
    def handle(self):
        seen["sunk"].append(len(self.rfile.read()))


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128
    allow_reuse_address = True

    def handle_error(self, *args):
        pass


async def talk(peer):
    await peer.send(json.dumps({"path": peer.path, "headers": list(peer.request_headers.raw_items())}))
    async for message in peer:
        await peer.send(message)


async def main():
    for port, handler in {HTTP: Http, ECHO: Echo, FLOOD: Flood, SINK: Sink}.items():
        threading.Thread(target=Server(("127.0.0.1", port), handler).serve_forever).start()
    async with websockets.serve(talk, "127.0.0.1", WEBSOCKET, subprotocols=["vite-hmr"], max_size=None):
        print("ready", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main())
