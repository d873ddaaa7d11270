"""Runs in a new network namespace and keeps it alive: loopback, and on it a stand-in for Ray's statistics server."""

import fcntl
import socket
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x41


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
    server = HTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
