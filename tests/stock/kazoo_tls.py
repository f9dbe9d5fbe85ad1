"""Reads the path of the certificates, and prints a znode that only their subject may read."""

import sys

from kazoo.client import KazooClient

folder = input()
client = KazooClient(
    sys.argv[1],
    use_ssl=True,
    ca=f"{folder}/ca.pem",
    certfile=f"{folder}/app.crt",
    keyfile=f"{folder}/app.key",
)
client.start()
print(client.get("/own")[0].decode())
client.stop()
