"""A stand-in for a locked phone: it answers every message from adb with a new challenge."""

import os
import socket
import struct

with socket.create_server(("127.0.0.1", 6100)) as server:
    print("listening", flush=True)
    link = server.accept()[0].makefile("rwb", 0)
    while len(head := link.read(24)) == 24:
        command, kind, _, size, _, _ = struct.unpack("<4s5I", head)
        while size:
            size -= len(link.read(size))
        if command == b"CNXN" or kind == 2:
            token, auth = os.urandom(20), int.from_bytes(b"AUTH", "little")
            link.write(struct.pack("<6I", auth, 1, 0, 20, sum(token), auth ^ 0xFFFFFFFF) + token)
