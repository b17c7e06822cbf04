"""Train with two servers, each in a network namespace of its own. Run it in a new one."""

import os
import queue
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from ppdet_lite.loader.client import Server
from tests.engine.project import At, Project
from tests.serving.servers import wait_until

DELAY_SECONDS = 0.02  # each way
PORT = 8100
OPTIONS = ("TrainDataset.repeat=4", "epoch=2")  # 16 steps an epoch


class Machine:
    """A namespace behind a veth pair. Not every kernel has netem, so a relay adds the delay."""

    def __init__(self, number, project, stack):
        self.project, self.stack, self.host = project, stack, f"10.0.{number}.2"
        holder = ["unshare", "-n", "sh", "-c", "echo; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(holder, **pipes))
        holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        ip(f"link add name near{number} type veth peer name far netns {holder.pid}")
        ip(f"address add 10.0.{number}.1/24 dev near{number}", f"link set near{number} up")
        ip(f"address add {self.host}/24 dev far", "link set far up", prefix=self.enter)
        self.relay = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.relay.getsockname()[1]}"
        in_thread(self._accept)
        self.start()

    def start(self):
        command = [sys.executable, "-m", "ppdet_lite", "serve-data", *self.project.arguments()]
        flags = ["--host", self.host, "--port", str(PORT), "--workers", "1"]
        self.log = Path(f"{self.host}.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*self.enter, *command, *flags], stdout=log, stderr=log)
        self.stack.callback(self.process.kill)

    def wait(self):
        wait_until(lambda: "Listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def restart(self):
        self.process.terminate()
        assert self.process.wait() == 0
        self.start()
        self.wait()

    def _accept(self):
        while True:
            near, _ = self.relay.accept()
            try:
                far = socket.create_connection((self.host, PORT))
            except OSError:
                near.close()
                continue
            for source, target in (near, far), (far, near):
                in_thread(receive, source, chunks := queue.SimpleQueue())
                in_thread(deliver, chunks, target)


def ip(*commands, prefix=()):
    for command in commands:
        subprocess.run([*prefix, "ip", *command.split()], check=True)


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def receive(source, chunks):
    with suppress(OSError):
        while chunk := source.recv(2**20):
            chunks.put((time.monotonic() + DELAY_SECONDS, chunk))
    chunks.put(None)


def deliver(chunks, target):
    with suppress(OSError):
        for due, chunk in iter(chunks.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            target.sendall(chunk)
        target.shutdown(socket.SHUT_RDWR)


def main():
    os.environ["PPDET_LITE_TOKEN"] = "the-secret"
    ip("link set lo up")
    project, servers, real = Project(Path.cwd()), {}, Server._fetch

    def fetch(server, *arguments):
        servers[server.address] = server
        batch = real(server, *arguments)
        print("A batch from", names[server.address], flush=True)
        return batch

    def restart(*_):
        restarted.restart()
        names[restarted.address] = "the second, restarted"

    Server._fetch = fetch
    with ExitStack() as stack:
        killed, restarted = machines = [Machine(n, project, stack) for n in (1, 2)]
        names = {killed.address: "the first", restarted.address: "the second."}
        for machine in machines:
            machine.wait()
        callbacks = [
            At(5, lambda *_: killed.process.kill()),
            At(10, restart),
            At(20, lambda *_: wait_until(servers[restarted.address].poll)),
        ]
        project.train(*OPTIONS, f"TrainReader.servers={list(names)}", callbacks=callbacks)


if __name__ == "__main__":
    main()
