"""A router with an xfrm interface, and Scapy as the far end of its tunnel."""

import hashlib

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.ipsec import ESP, SecurityAssociation

from routelet._features.esp.engine import extension
from support.rig import Rig

LOCAL, REMOTE = {4: "192.0.2.1", 6: "2001:db8:1::1"}, {4: "198.51.100.7", 6: "2001:db8:7::7"}
PC, FAR = {4: "10.0.0.2", 6: "2001:db8::2"}, {4: "10.2.0.9", 6: "2001:db8:2::9"}
HERE, THERE = {4: "10.0.0.0/24", 6: "2001:db8::/64"}, {4: "10.2.0.0/16", 6: "2001:db8:2::/48"}
HEADER = {4: IP, 6: IPv6}
OUT, IN = 0x1001, 0x2002

_CIPHERS = {
    "rfc4106(gcm(aes))": "AES-GCM",
    "rfc7539esp(chacha20,poly1305)": "CHACHA20-POLY1305",
    "cbc(aes)": "AES-CBC",
    "rfc3686(ctr(aes))": "AES-CTR",
}
_HMACS = {
    1: ("HMAC-SHA1-96", 20),
    256: ("SHA2-256-128", 32),
    384: ("SHA2-384-192", 48),
    512: ("SHA2-512-256", 64),
}


def key(size, label=""):
    return hashlib.shake_128(f"{size}{label}".encode()).digest(size)


def _with_hmac(enc, size, sha):
    return {"enc": enc, "key": key(size), "auth": f"hmac(sha{sha})", "auth_key": key(_HMACS[sha][1], "auth")}


SUITES = {
    **{f"gcm{8 * n}": {"aead": "rfc4106(gcm(aes))", "key": key(n + 4)} for n in (16, 24, 32)},
    "chacha": {"aead": "rfc7539esp(chacha20,poly1305)", "key": key(36)},
    **{
        f"{name}{8 * n}-sha{sha}": _with_hmac(enc, n + salt, sha)
        for name, enc, salt in (("cbc", "cbc(aes)", 0), ("ctr", "rfc3686(ctr(aes))", 4))
        for n in (16, 24, 32)
        for sha in _HMACS
    },
}
GCM = SUITES["gcm128"]


def association(spi, src, dst, suite=GCM, **more):
    auth = suite.get("auth") and _HMACS[int(suite["auth"][8:-1])][0]
    return SecurityAssociation(
        ESP,
        spi,
        crypt_algo=_CIPHERS[suite.get("aead") or suite["enc"]],
        crypt_key=suite["key"],
        auth_algo=auth,
        auth_key=suite.get("auth_key"),
        tunnel_header=HEADER[6 if ":" in src else 4](src=src, dst=dst),
        **more,
    )


def outward(size=0, version=4, **fields):
    return (
        HEADER[version](**{"src": PC[version], "dst": FAR[version]} | fields)
        / UDP(sport=7, dport=7)
        / bytes(size)
    )


def inward(size=0, version=4, **fields):
    return (
        HEADER[version](**{"src": FAR[version], "dst": PC[version]} | fields)
        / UDP(sport=7, dport=7)
        / bytes(size)
    )


def hopped(packet):
    """Its bytes after one router."""
    copy = packet.copy()
    setattr(copy, "ttl" if copy.version == 4 else "hlim", 63)
    return bytes(copy)


class Site(Rig):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.lan = self.plug("lan", "10.0.0.1/24", "2001:db8::1/64", known=PC.values())
        self.wan = self.plug("wan", "192.0.2.1/24", "2001:db8:1::1/64", known=["192.0.2.2", "2001:db8:1::2"])
        self.states, self.policies = self.router.xfrm.states, self.router.xfrm.policies
        with self.router.transaction() as tx:
            tx.routes.add("0.0.0.0/0", via="192.0.2.2")
            tx.routes.add("::/0", via="2001:db8:1::2")
            tx.interfaces.add("vpn", type="xfrm", if_id=7)
            for prefix in THERE.values():
                tx.routes.add(prefix, dev="vpn")

    def allow(self, outer=4, **fields):
        out = {"if_id": 7, "tmpl_src": LOCAL[outer], "tmpl_dst": REMOTE[outer]} | fields
        back = out | {"tmpl_src": REMOTE[outer], "tmpl_dst": LOCAL[outer]}
        with self.router.transaction() as tx:
            for version in (4, 6):
                tx.xfrm.policies.replace(THERE[version], src=HERE[version], dir="out", **out)
                for direction in ("in", "fwd"):
                    tx.xfrm.policies.replace(HERE[version], src=THERE[version], dir=direction, **back)

    def connect(self, suite=GCM, outer=4, **fields):
        """Afterwards `reader` decrypts what the router sends, and `writer` encrypts for it."""
        self.allow(outer)
        self.states.replace(OUT, src=LOCAL[outer], dst=REMOTE[outer], if_id=7, **suite | fields)
        self.states.replace(IN, src=REMOTE[outer], dst=LOCAL[outer], if_id=7, **suite | fields)
        esn = {"esn_en": fields.get("esn", False)}
        self.reader = association(OUT, LOCAL[outer], REMOTE[outer], suite, **esn)
        self.writer = association(IN, REMOTE[outer], LOCAL[outer], suite, **esn)

    def sealed(self, packet=None, sequence=None):
        packet = inward() if packet is None else packet
        high, low = divmod(sequence or 0, 1 << 32)
        self.writer.esn = high
        if sequence is not None:
            self.writer.seq_num = low
        return self.writer.encrypt(type(packet)(bytes(packet)))

    def opened(self):
        return [bytes(self.reader.decrypt(frame.payload)) for frame in self.wan.frames()]

    def received(self):
        return [frame[14:] for frame in self.lan.raw()]

    def ipsec(self, method, *arguments):
        """Calls what the kernel's follower would."""
        with self.engine.locked() as core:
            return getattr(extension(core), method)(*arguments)
