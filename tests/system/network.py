"""Network namespaces: one hub that routes, and sites that can only dial it."""

import os
import secrets
import shutil
import subprocess

import pytest

HUB = "10.77.0.1"

_SITE_FIREWALL = f"""
table inet site {{
    chain input {{ type filter hook input priority 0; policy drop; ct state established,related accept; }}
    chain output {{ type filter hook output priority 0; policy drop; ip daddr {HUB} tcp dport 443 accept; }}
}}
"""
_HUB_FIREWALL = "table inet hub { chain forward { type filter hook forward priority 0; policy drop; }; }\n"


class Network:
    """No namespace has a link to the host."""

    def __init__(self, sites):
        if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("nft")):
            pytest.skip("needs root, iproute2 and nftables")
        self._prefix = f"fedsem-{secrets.token_hex(3)}"
        self._made = []
        self.addresses = {site: f"10.77.{number}.2" for number, site in enumerate(sites, 1)}

    def build(self):
        self._add("hub")
        self.run("hub", "ip", "address", "add", f"{HUB}/32", "dev", "lo")
        self.run("hub", "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        for site, address in self.addresses.items():
            gateway = address.removesuffix("2") + "1"
            self._add(site)
            self._ip("hub", f"link add {site} type veth peer name uplink netns {self._prefix}-{site}")
            self._ip("hub", f"address add {gateway}/24 dev {site}", f"link set {site} up")
            self._ip(site, f"address add {address}/24 dev uplink", "link set uplink up")
            self._ip(site, f"route add default via {gateway}")

    def raise_firewalls(self):
        self.run("hub", "nft", "-f", "-", input=_HUB_FIREWALL)
        for site in self.addresses:
            self.run(site, "nft", "-f", "-", input=_SITE_FIREWALL)

    def inside(self, place, *command):
        return ["ip", "netns", "exec", f"{self._prefix}-{place}", *map(str, command)]

    def run(self, place, *command, **options):
        done = subprocess.run(self.inside(place, *command), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def close(self):
        for name in self._made:
            subprocess.run(["ip", "netns", "delete", name], check=True)

    def _add(self, place):
        name = f"{self._prefix}-{place}"
        if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
            pytest.skip("this system does not allow network namespaces")
        self._made.append(name)
        self._ip(place, "link set lo up")

    def _ip(self, place, *lines):
        self.run(place, "ip", "-batch", "-", input="\n".join(lines))
